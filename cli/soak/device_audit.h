#pragma once

#include <cqrt/testing.h>

#include <mutex>
#include <string>
#include <vector>

#include "cli/soak/report.h"

namespace cqrt::soak {

/// Checks what the runtime did to each software device, and what it left there. A CQ may outlive
/// its episode, so a device is kept until it is empty or the runtime has stopped.
///
/// Thread: any.
class DeviceAudit {
 public:
  explicit DeviceAudit(Tally& tally) : tally_(tally) {}

  /// `forfeited_cqs` is how many CQs the runtime must leak, since it may not repeat their destroy.
  void add(testing::SoftDevice device, std::string label, unsigned forfeited_cqs = 0);
  /// For when the runtime has stopped. Returns how many fds the forfeited CQs keep open.
  unsigned finish();

 private:
  struct Entry {
    testing::SoftDevice device;
    std::string label;
    unsigned forfeited_cqs;
  };

  void check(const Entry& entry, const testing::SoftCounts& left) const;

  Tally& tally_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace cqrt::soak

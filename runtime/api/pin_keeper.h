#pragma once

#include <sys/types.h>

#include <mutex>
#include <vector>

#include "runtime/base/log.h"

namespace cqrt::detail {

/// Pins threads again that the kernel has unpinned, as it does without notice when their cpuset is
/// rewritten or their CPU goes offline. It logs each pin that is lost, and each that is back.
///
/// Thread: any.
class PinKeeper {
 public:
  struct Pin {
    pid_t thread;
    unsigned cpu;
    bool lost = false;
  };

  explicit PinKeeper(const Log& log) : log_(log) {}

  /// Replaces the pins. Take a thread out before it ends, since any process may get its number.
  void keep(std::vector<Pin> pins) noexcept;
  /// Throws std::bad_alloc.
  void look();

 private:
  const Log& log_;
  std::mutex mutex_;
  std::vector<Pin> pins_;
};

}  // namespace cqrt::detail

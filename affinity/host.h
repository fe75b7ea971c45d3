#pragma once

#include <system_error>
#include <vector>

#include "affinity/discovery.h"
#include "affinity/topology.h"

namespace cqrt::affinity {

/// This machine as the process may use it, and the means to pin threads on it.
///
/// Thread: any.
class Host {
 public:
  /// Throws std::system_error if the machine cannot be read.
  Host();

  [[nodiscard]] const Topology& topology() const { return topology_; }

  /// Binds the calling thread, and asks the kernel whether that took: EINVAL if it did not.
  [[nodiscard]] std::error_code bind_this_thread(const std::vector<unsigned>& cpus) const;

 private:
  HwlocHandle machine_;
  Topology topology_;
};

/// The kernel's affinity mask for a thread, which it keeps inside the cgroup's cpuset. Thread 0 is
/// the caller. Empty if there is no such thread.
std::vector<unsigned> affinity_of_thread(int thread = 0);

/// Binds another thread to one CPU. False if the kernel refuses.
bool pin_thread(int thread, unsigned cpu);

}  // namespace cqrt::affinity

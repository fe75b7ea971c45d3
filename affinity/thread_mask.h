#pragma once

// The kernel's affinity masks, which it keeps inside the cgroup's cpuset. Thread 0 is the caller.
// They are not set through hwloc, which only pretends to bind under HWLOC_THISSYSTEM=0.

#include <system_error>
#include <vector>

namespace cqrt::affinity {

/// Empty if there is no such thread.
std::vector<unsigned> affinity_of_thread(int thread = 0);

/// Binds a thread, and asks the kernel whether that took: EINVAL if it did not.
[[nodiscard]] std::error_code bind_thread(const std::vector<unsigned>& cpus, int thread = 0);

/// The CPUs of the cgroup's cpuset, as the kernel grants them to a thread that asks for all. That
/// works also where cgroupfs is hidden. A thread is started for it, so that the host's keep their
/// masks. Empty if none can be.
std::vector<unsigned> read_cpuset();

}  // namespace cqrt::affinity

#pragma once

// What the kernel says about this process.

#include <cstdint>
#include <vector>

namespace cqrt::soak {

unsigned count_open_fds();
std::uint64_t resident_kib();
/// The CPUs that the calling thread may run on.
std::vector<unsigned> allowed_cpus();

}  // namespace cqrt::soak

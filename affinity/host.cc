#include "affinity/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "affinity/adapters.h"
#include "affinity/cgroup.h"
#include "affinity/cpu_list.h"
#include "affinity/discovery.h"

namespace cqrt::affinity {

Host::Host() : topology_(discover_this_machine()) {
  // The process's mask is its main thread's, as `taskset -p` shows it. A daemon that has pinned
  // either that thread or the calling one has not thereby given up its other CPUs.
  const std::vector<unsigned> process = affinity_of_thread(getpid());
  const std::vector<unsigned> caller = affinity_of_thread();
  for (Cpu& cpu : topology_.cpus) {
    cpu.allowed = std::binary_search(process.begin(), process.end(), cpu.id) ||
                  std::binary_search(caller.begin(), caller.end(), cpu.id);
  }
  topology_.quota = read_cpu_quota();
  topology_.adapters = read_adapters();
  topology_.lists_adapters = true;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): callers pin through their Host.
std::error_code Host::bind_this_thread(const std::vector<unsigned>& cpus) const {
  // Not through hwloc, which only pretends to bind once a variable says that this is another
  // system.
  std::array<cpu_set_t, max_cpus / CPU_SETSIZE> mask{};
  for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (sched_setaffinity(0, sizeof mask, mask.data()) != 0) {
    return {errno, std::generic_category()};
  }
  const std::vector<unsigned> bound = affinity_of_thread();
  const bool took = std::is_permutation(bound.begin(), bound.end(), cpus.begin(), cpus.end());
  return took ? std::error_code{} : std::make_error_code(std::errc::invalid_argument);
}

std::vector<unsigned> affinity_of_thread(int thread) {
  std::array<cpu_set_t, max_cpus / CPU_SETSIZE> mask{};
  std::vector<unsigned> cpus;
  if (sched_getaffinity(thread, sizeof mask, mask.data()) != 0) return cpus;
  const auto count = static_cast<std::size_t>(CPU_COUNT_S(sizeof mask, mask.data()));
  for (unsigned cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET(cpu % CPU_SETSIZE, &mask[cpu / CPU_SETSIZE])) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace cqrt::affinity

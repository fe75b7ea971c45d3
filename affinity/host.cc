#include "affinity/host.h"

#include <unistd.h>

#include <algorithm>

#include "affinity/adapters.h"
#include "affinity/cgroup.h"
#include "affinity/discovery.h"
#include "affinity/sim.h"
#include "affinity/thread_mask.h"

namespace cqrt::affinity {

Topology read_host() {
  Topology topology = discover_this_machine();
  // The process's mask is its main thread's, as `taskset -p` shows it. A daemon that has pinned
  // either that thread or the calling one has not thereby given up its other CPUs.
  const std::vector<unsigned> process = affinity_of_thread(getpid());
  const std::vector<unsigned> caller = affinity_of_thread();
  for (Cpu& cpu : topology.cpus) {
    cpu.allowed = std::binary_search(process.begin(), process.end(), cpu.id) ||
                  std::binary_search(caller.begin(), caller.end(), cpu.id);
  }
  if (topology.allowed_cpus().size() < topology.cpus.size()) {
    const std::vector<unsigned> cpuset = read_cpuset();
    for (Cpu& cpu : topology.cpus) {
      cpu.left_out = !cpu.allowed && std::binary_search(cpuset.begin(), cpuset.end(), cpu.id);
    }
  }
  topology.quota = read_cpu_quota();
  topology.adapters = is_under_sim() ? std::vector{sim_adapter()} : read_adapters();
  topology.lists_adapters = true;
  return topology;
}

}  // namespace cqrt::affinity

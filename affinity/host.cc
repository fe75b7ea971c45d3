#include "affinity/host.h"

#include <hwloc.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "affinity/adapters.h"
#include "affinity/cgroup.h"
#include "affinity/cpu_list.h"

namespace cqrt::affinity {
namespace {

using Mask = std::array<cpu_set_t, max_cpus / CPU_SETSIZE>;

Mask mask_of_thread(int thread) {
  Mask mask{};
  return sched_getaffinity(thread, sizeof mask, mask.data()) == 0 ? mask : Mask{};
}

std::vector<unsigned> cpus_in(const Mask& mask) {
  std::vector<unsigned> cpus;
  const auto count = static_cast<std::size_t>(CPU_COUNT_S(sizeof mask, mask.data()));
  for (unsigned cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET(cpu % CPU_SETSIZE, &mask[cpu / CPU_SETSIZE])) cpus.push_back(cpu);
  }
  return cpus;
}

/// The CPUs of the cgroup's cpuset, as the kernel grants them to a thread that asks for all. That
/// holds also where cgroupfs is hidden. A thread is started for it, so that the host's keep their
/// masks. Empty if none can be.
std::vector<unsigned> read_cpuset() {
  const auto ask_for_all = [](void* granted) -> void* {
    Mask& mask = *static_cast<Mask*>(granted);
    std::memset(mask.data(), UCHAR_MAX, sizeof mask);
    sched_setaffinity(0, sizeof mask, mask.data());
    mask = mask_of_thread(0);
    return nullptr;
  };
  sigset_t all_signals;
  sigset_t before;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_SETMASK, &all_signals, &before);  // The host's handlers must not run there.
  Mask granted{};
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, ask_for_all, &granted) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) pthread_join(thread, nullptr);
  return cpus_in(granted);
}

}  // namespace

Host::Host() : machine_(discover_this_machine()), topology_(to_topology(machine_.get())) {
  // The process's mask is its main thread's, as `taskset -p` shows it. A daemon that has pinned
  // either that thread or the calling one has not thereby given up its other CPUs.
  const std::vector<unsigned> process = affinity_of_thread(getpid());
  const std::vector<unsigned> caller = affinity_of_thread();
  for (Cpu& cpu : topology_.cpus) {
    cpu.allowed = std::binary_search(process.begin(), process.end(), cpu.id) ||
                  std::binary_search(caller.begin(), caller.end(), cpu.id);
  }
  if (topology_.allowed_cpus().size() < topology_.cpus.size()) {
    const std::vector<unsigned> cpuset = read_cpuset();
    for (Cpu& cpu : topology_.cpus) {
      cpu.left_out = !cpu.allowed && std::binary_search(cpuset.begin(), cpuset.end(), cpu.id);
    }
  }
  topology_.quota = read_cpu_quota();
  topology_.adapters = read_adapters();
  topology_.lists_adapters = true;
}

std::error_code Host::bind_this_thread(const std::vector<unsigned>& cpus) const {
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(),
                                                                      hwloc_bitmap_free);
  if (!set) return std::make_error_code(std::errc::not_enough_memory);
  for (const unsigned cpu : cpus) hwloc_bitmap_set(set.get(), cpu);
  if (hwloc_set_cpubind(machine_.get(), set.get(), HWLOC_CPUBIND_THREAD) != 0) {
    return {errno, std::generic_category()};
  }
  const std::vector<unsigned> bound = affinity_of_thread();
  const bool took = std::is_permutation(bound.begin(), bound.end(), cpus.begin(), cpus.end());
  return took ? std::error_code{} : std::make_error_code(std::errc::invalid_argument);
}

std::vector<unsigned> affinity_of_thread(int thread) { return cpus_in(mask_of_thread(thread)); }

bool pin_thread(int thread, unsigned cpu) {
  Mask mask{};
  CPU_SET(cpu % CPU_SETSIZE, &mask.at(cpu / CPU_SETSIZE));
  return sched_setaffinity(thread, sizeof mask, mask.data()) == 0;
}

}  // namespace cqrt::affinity

#include "affinity/thread_mask.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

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

}  // namespace

std::vector<unsigned> affinity_of_thread(int thread) { return cpus_in(mask_of_thread(thread)); }

std::error_code bind_thread(const std::vector<unsigned>& cpus, int thread) {
  Mask mask{};
  for (const unsigned cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (sched_setaffinity(thread, sizeof mask, mask.data()) != 0) {
    return {errno, std::generic_category()};
  }
  const bool took = std::ranges::is_permutation(affinity_of_thread(thread), cpus);
  return took ? std::error_code{} : std::make_error_code(std::errc::invalid_argument);
}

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

}  // namespace cqrt::affinity

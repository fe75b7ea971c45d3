#include "cli/soak/fork_join.h"

#include <cqrt/core.h>
#include <cqrt/parallel.h>
#include <oneapi/tbb/parallel_for.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

namespace cqrt::soak {
namespace {

// libtbb is not built for ThreadSanitizer, which would take every stolen task for a race.
#ifdef __SANITIZE_THREAD__
constexpr bool may_use_tbb = false;
#else
constexpr bool may_use_tbb = true;
#endif

}  // namespace

const char* fork_and_join(unsigned tasks, bool pooled) {
  const std::optional<unsigned> core = this_core();
  std::atomic<unsigned> done = 0;
  std::atomic<bool> strayed = false;
  const auto task = [&](unsigned index) {
    // Gives the helpers time to come, even if they share this CPU.
    if (index == 0 && pooled) std::this_thread::sleep_for(std::chrono::microseconds(20));
    if (!this_core()) strayed = true;
    ++done;
  };
  parallel([&] {
    // Outside a pool, the algorithm would start TBB's own threads.
    if (may_use_tbb && pooled) return tbb::parallel_for(0U, tasks, task);
    for (unsigned index = 0; index < tasks; ++index) task(index);
  });

  if (done != tasks) return "cqrt::parallel did not run each task once";
  if (strayed) return "a task of cqrt::parallel ran on a thread that is not cqrt's";
  return this_core() == core ? nullptr : "cqrt::parallel changed the handler's core";
}

}  // namespace cqrt::soak

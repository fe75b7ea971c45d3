#include "runtime/base/spin_guard.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace cqrt::detail {
namespace {

/// A probe takes about a microsecond, during which a completion would wait.
constexpr Duration probe_period = std::chrono::microseconds(250);
constexpr Duration shortest_abstinence = std::chrono::milliseconds(1);
constexpr Duration longest_abstinence = std::chrono::milliseconds(128);

/// How often the thread has lost its CPU while it could have run on.
long involuntary_switches() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;  // NOLINT(*-union-access): the C library declares it so.
}

}  // namespace

void SpinGuard::make_way(Time now) {
  if (next_probe_ == Time::max()) return;  // The guard is off.
  crowded_until_ = std::max(crowded_until_, now + shortest_abstinence);
}

void SpinGuard::probe(Time now) {
  // Being preempted since a recent probe counts too. Over a long time it means nothing.
  if (now - last_probe_ > 2 * probe_period) switches_ = involuntary_switches();
  sched_yield();
  const long switches = involuntary_switches();
  const bool switched = std::exchange(switches_, switches) != switches;
  const bool switched_before = std::exchange(switched_, switched);
  last_probe_ = switched ? Clock::now() : now;

  if (!switched) {
    abstinence_ /= 2;
    next_probe_ = now + probe_period;
  } else if (switched_before) {
    abstinence_ = std::clamp(abstinence_ * 2, shortest_abstinence, longest_abstinence);
    next_probe_ = crowded_until_ = last_probe_ + abstinence_;
  }
}

}  // namespace cqrt::detail

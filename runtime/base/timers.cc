#include "runtime/base/timers.h"

#include <sys/timerfd.h>

namespace cqrt::detail {
namespace {

constexpr unsigned timers_per_turn = 64;

}  // namespace

Timers::Timers()
    : alarm_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create") {}

Timers::Id Timers::at(Time deadline, std::function<void()> function) {
  const Id id{deadline, ++last_serial_};
  pending_.emplace(id, std::move(function));
  return id;
}

void Timers::run_due(Time now, const ForkGuard& fork) {
  const std::uint64_t newest = last_serial_;
  for (unsigned count = 0; count < timers_per_turn && due(now) && !fork.in_child(); ++count) {
    if (pending_.begin()->first.second > newest) return;
    pending_.extract(pending_.begin()).mapped()();
  }
}

void Timers::prepare_to_sleep() {
  const Time deadline = next_deadline();
  // An alarm that has gone off signals no more, even if its timer is still to run.
  if (deadline == alarm_time_ && (deadline == Time::max() || deadline > Clock::now())) return;
  itimerspec setting{};
  if (deadline != Time::max()) setting.it_value = to_timespec(deadline);
  timerfd_settime(alarm_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
  alarm_time_ = deadline;
}

}  // namespace cqrt::detail

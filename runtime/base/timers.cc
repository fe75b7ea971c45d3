#include "runtime/base/timers.h"

#include <sys/timerfd.h>

namespace cqrt::detail {
namespace {

constexpr unsigned timers_per_turn = 64;

}  // namespace

Timers::Timers()
    : fd_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create") {}

Timers::Id Timers::at(Time deadline, std::function<void()> function) {
  const Id id{deadline, ++last_serial_};
  pending_.emplace(id, Entry{std::move(function)});
  return id;
}

Timers::Alarm::Alarm(std::function<void()> function) {
  Pending holder;
  node_ = holder.extract(holder.emplace(id_, Entry{std::move(function), this}).first);
}

void Timers::set(Alarm& alarm, Time deadline) {
  cancel(alarm);
  if (deadline == Time::max()) return;
  alarm.node_.key() = alarm.id_ = {deadline, ++last_serial_};
  pending_.insert(std::move(alarm.node_));
}

void Timers::cancel(Alarm& alarm) {
  if (alarm.node_.empty()) alarm.node_ = pending_.extract(alarm.id_);
}

void Timers::run_due(Time now, const ForkGuard& fork) {
  const std::uint64_t newest = last_serial_;
  for (unsigned count = 0; count < timers_per_turn && due(now) && !fork.in_child(); ++count) {
    if (pending_.begin()->first.second > newest) return;
    Pending::node_type node = pending_.extract(pending_.begin());
    const Entry& entry = node.mapped();
    if (entry.alarm != nullptr) entry.alarm->node_ = std::move(node);
    entry.function();
  }
}

void Timers::prepare_to_sleep() {
  const Time deadline = next_deadline();
  // A timerfd that has gone off signals no more, even if its timer is still to run.
  if (deadline == fd_deadline_ && (deadline == Time::max() || deadline > Clock::now())) return;
  itimerspec setting{};
  if (deadline != Time::max()) setting.it_value = to_timespec(deadline);
  timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
  fd_deadline_ = deadline;
}

}  // namespace cqrt::detail

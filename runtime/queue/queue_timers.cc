#include "runtime/queue/queue_timers.h"

#include <cerrno>
#include <utility>

#include "runtime/base/thread.h"
#include "runtime/delivery/callback_scope.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {
namespace {

constexpr unsigned timers_per_run = 64;

}  // namespace

void QueueTimers::welcome(const TimerNode& timer) noexcept {
  if (queue_.home().services().fork.in_child()) return;
  const std::lock_guard lock(mutex_);
  if (firing_ == &timer) firing_ = nullptr;
}

int QueueTimers::start(TimerNode& timer, Time due) noexcept {
  return place(timer, due, /*may_postpone=*/true);
}

int QueueTimers::start_by(TimerNode& timer, Time due) noexcept {
  // seq_cst, against the heap's exchange before the callback: either the timer is set again here,
  // or that callback sees what the caller has stored.
  return timer.due.load() <= due ? 0 : place(timer, due, /*may_postpone=*/false);
}

int QueueTimers::place(TimerNode& timer, Time due, bool may_postpone) noexcept {
  if (queue_.home().services().fork.in_child()) return ECHILD;
  if (queue_.lifecycle.closing()) return ECANCELED;
  const std::lock_guard lock(mutex_);
  if (!may_postpone && timer.due.load() <= due) return 0;
  heap_.remove(timer);
  heap_.add(timer, due);
  advance_alarm();
  return 0;
}

bool QueueTimers::cancel(TimerNode& timer) noexcept {
  if (queue_.home().services().fork.in_child()) return false;
  std::unique_lock lock(mutex_);
  if (firing_ != &timer || firing_thread_ == this_thread_serial()) return heap_.remove(timer);
  // The callback may start it again, and it could fire for ever before this thread had the lock. So
  // the thread that runs the callback cancels it.
  bool was_started = false;
  if (answer_to_cancel_ == nullptr) answer_to_cancel_ = &was_started;
  fired_.wait(lock, [this, before = callbacks_ended_] { return callbacks_ended_ != before; });
  return was_started;  // NOLINT(clang-analyzer-core.StackAddressEscape): `run` has dropped it.
}

/// An alarm is never put back: one that rings for nothing costs less than a mail for each cancel.
void QueueTimers::advance_alarm() {
  if (sent_down_strand_ || heap_.first_due() >= alarm_time_) return;
  alarm_time_ = heap_.first_due();
  if (mailed_ || !queue_.lifecycle.try_hold(Hold::call)) return;
  mailed_ = true;
  queue_.home().mailbox().send(*this);  // The hold keeps the queue, and its core.
}

void QueueTimers::deliver() noexcept {
  {
    const std::lock_guard lock(mutex_);
    mailed_ = false;
    queue_.home().timers().set(alarm_, alarm_time_);
  }
  queue_.release(Hold::call);
}

void QueueTimers::on_alarm() {
  if (queue_.lifecycle.closing()) return;  // So the task is always ahead of the queue's last ones.
  {
    const std::lock_guard lock(mutex_);
    alarm_time_ = Time::max();
    if (heap_.first_due() > Clock::now()) return advance_alarm();
    if (std::exchange(sent_down_strand_, true)) return;
  }
  queue_while_sent_ = queue_.shared_from_this();
  queue_.consumer.run_in_order(*this, queue_.home().activity());
}

std::shared_ptr<void> QueueTimers::run(Activity& activity) noexcept {
  std::shared_ptr<void> queue = std::move(queue_while_sent_);
  const ForkGuard& fork = queue_.home().services().fork;
  const Time now = Clock::now();
  std::unique_lock lock(mutex_);
  for (unsigned count = 0;
       count < timers_per_run && heap_.first_due() <= now && !queue_.lifecycle.closing(); ++count) {
    TimerNode& timer = *heap_.first();
    heap_.remove(timer);
    firing_ = &timer;
    firing_thread_ = this_thread_serial();
    lock.unlock();
    fire(timer, activity);
    if (fork.in_child()) return queue;
    lock.lock();
    if (bool* const answer = std::exchange(answer_to_cancel_, nullptr)) {
      *answer = heap_.remove(timer);
    }
    firing_ = nullptr;
    ++callbacks_ended_;
    fired_.notify_all();
  }
  sent_down_strand_ = false;
  advance_alarm();
  return queue;
}

/// The callback may destroy the timer.
void QueueTimers::fire(const TimerNode& timer, Activity& activity) noexcept {
  {
    const Activity::TimedScope watched(activity, queue_.id(), queue_.consumer.owner());
    const CallbackScope scope(queue_.consumer);
    try {
      timer.callback();
    } catch (...) {
      queue_.consumer.owner().on_exception("a Timer's callback", /*others_running=*/false);
    }
  }
  queue_.consumer.after_callback();
}

void QueueTimers::detach() { queue_.home().timers().cancel(alarm_); }

}  // namespace cqrt::detail

#include "cli/soak/server/checked_timer.h"

#include <utility>

namespace cqrt::soak {
namespace {

constexpr unsigned longest_timer_us = 2048;

}  // namespace

CheckedTimer::CheckedTimer(Side& side, std::function<void()> action, Dice dice)
    : side_(side),
      action_(std::move(action)),
      dice_(dice),
      timer_(side.home->queue, [this] { fire(); }) {}

bool CheckedTimer::queue_may_close() const {
  return side_.server.closing() || side_.stage.killed || side_.home->disturbed();
}

void CheckedTimer::start(unsigned times) {
  cancel();
  times_ = times;
  arm();
}

void CheckedTimer::arm() {
  const std::chrono::microseconds delay(dice_.size_up_to(longest_timer_us) - 1);
  if (dice_.one_in(4)) timer_.start(std::chrono::hours(1));  // The next start replaces it.
  due_ = Time::clock::now() + delay;
  started_.store(true, std::memory_order_relaxed);
  if (!timer_.start(delay)) return;
  started_ = false;
  if (!queue_may_close()) side_.violation(Count::other_violations, "its timer would not start");
}

void CheckedTimer::cancel() {
  const bool cancelled = timer_.cancel();
  if (cancelled) side_.stage.tally.add(Count::timers_cancelled);
  if (firing_.load(std::memory_order_relaxed)) {
    side_.violation(Count::other_violations, "Timer::cancel did not wait for the callback");
  }
  if (started_.exchange(false, std::memory_order_relaxed) != cancelled && !queue_may_close()) {
    side_.violation(Count::other_violations, "Timer::cancel gave the wrong answer");
  }
}

void CheckedTimer::fire() {
  const Side::Scope scope(side_, /*own=*/false);
  if (!started_.exchange(false, std::memory_order_relaxed)) {
    return side_.violation(Count::duplicated, "its timer fired twice, or after it was cancelled");
  }
  firing_.store(true, std::memory_order_relaxed);
  side_.stage.tally.add(Count::timers_fired);
  if (Time::clock::now() < due_) side_.violation(Count::other_violations, "its timer fired early");
  action_();
  if (--times_ != 0) arm();
  firing_.store(false, std::memory_order_relaxed);
  side_.server.throw_if_asked();
}

}  // namespace cqrt::soak

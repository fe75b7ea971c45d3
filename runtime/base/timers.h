#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "runtime/base/clock.h"
#include "runtime/base/fork_guard.h"
#include "runtime/base/owned_fd.h"

namespace cqrt::detail {

/// A loop's timers. While the loop is awake they cost no system call; the timerfd is set only
/// before it sleeps.
///
/// Thread: the loop's.
class Timers {
 public:
  using Id = std::pair<Time, std::uint64_t>;

  Timers();

  /// `function` must not throw.
  Id at(Time deadline, std::function<void()> function);
  Id after(Duration delay, std::function<void()> function) {
    return at(deadline_after(Clock::now(), delay), std::move(function));
  }
  /// Does nothing if the timer has run, or for a default Id.
  void cancel(Id id) { pending_.erase(id); }
  void clear() { pending_.clear(); }

  [[nodiscard]] bool empty() const { return pending_.empty(); }
  [[nodiscard]] bool due(Time now) const { return next_deadline() <= now; }
  /// Runs a bounded number of the timers that were due and set before the call.
  void run_due(Time now, const ForkGuard& fork);

  /// Has `fd()` signal at the next deadline.
  void prepare_to_sleep();
  /// Never read: watch it edge-triggered.
  [[nodiscard]] int fd() const { return alarm_.get(); }

 private:
  [[nodiscard]] Time next_deadline() const {
    return pending_.empty() ? Time::max() : pending_.begin()->first.first;
  }

  std::map<Id, std::function<void()>> pending_;
  std::uint64_t last_serial_ = 0;
  OwnedFd alarm_;
  Time alarm_time_ = Time::max();
};

}  // namespace cqrt::detail

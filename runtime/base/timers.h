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

  class Alarm;

  Timers();

  /// `function` must not throw.
  Id at(Time deadline, std::function<void()> function);
  Id after(Duration delay, std::function<void()> function) {
    return at(deadline_after(Clock::now(), delay), std::move(function));
  }
  /// Does nothing if the timer has run, or for a default Id.
  void cancel(Id id) { pending_.erase(id); }
  /// These two allocate nothing. An alarm that is set must be cancelled before it is destroyed.
  void set(Alarm& alarm, Time deadline);
  void cancel(Alarm& alarm);
  void clear() { pending_.clear(); }

  [[nodiscard]] bool empty() const { return pending_.empty(); }
  [[nodiscard]] bool due(Time now) const { return next_deadline() <= now; }
  /// Runs a bounded number of the timers that were due and set before the call.
  void run_due(Time now, const ForkGuard& fork);

  /// Has `fd()` signal at the next deadline.
  void prepare_to_sleep();
  /// Never read: watch it edge-triggered.
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  struct Entry {
    std::function<void()> function;
    Alarm* alarm = nullptr;
  };
  using Pending = std::map<Id, Entry>;

  [[nodiscard]] Time next_deadline() const {
    return pending_.empty() ? Time::max() : pending_.begin()->first.first;
  }

  Pending pending_;
  std::uint64_t last_serial_ = 0;
  OwnedFd fd_;
  Time fd_deadline_ = Time::max();
};

/// A timer that can be set again and again, since it keeps its memory.
class Timers::Alarm {
 public:
  /// `function` must not throw.
  explicit Alarm(std::function<void()> function);
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

 private:
  friend class Timers;

  Id id_{};
  Pending::node_type node_;  // Empty while the alarm is set.
};

}  // namespace cqrt::detail

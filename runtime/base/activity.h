#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <utility>

#include "runtime/base/call_timer.h"
#include "runtime/base/counter.h"
#include "runtime/base/lists.h"

namespace cqrt::detail {

/// Starts the watchdog, which runs only while there is something to watch, so that an idle runtime
/// stays asleep.
///
/// Thread: any. All is seq_cst: a thread shows its activity and then reads `running_`, while the
/// watchdog clears `running_` and then looks for activity, so one of them sees the other.
class WatchdogSwitch {
 public:
  explicit WatchdogSwitch(std::function<void()> start) : start_(std::move(start)) {}

  void turn_on() {
    if (!running_.load() && !running_.exchange(true)) start_();
  }
  void turn_off() { running_.store(false); }

  void close_began() {
    closes_.fetch_add(1);
    turn_on();
  }
  void close_ended() { closes_.fetch_sub(1); }
  [[nodiscard]] bool closes_pending() const { return closes_.load() != 0; }

 private:
  std::function<void()> start_;
  std::atomic<bool> running_ = false;
  std::atomic<std::int64_t> closes_ = 0;
};

class SlowCallListener {
 public:
  /// On the thread that made the call, which is still inside its Activity::Scope.
  virtual void on_slow_call(CallTimes times) noexcept = 0;

 protected:
  ~SlowCallListener() = default;
};

/// Which of the host's callbacks a thread is in. It reads no clock unless its timer is on: the
/// watchdog finds a stuck callback by seeing the same one twice.
///
/// Thread: the owner writes, and the watchdog reads.
class alignas(cache_line) Activity {
 public:
  static constexpr std::uint64_t none = 0;
  static constexpr std::uint64_t no_queue = UINT64_MAX;  ///< A post, timer, watch or hook.

  /// Spans one callback. `subject` is a queue's id, or `no_queue`.
  class Scope {
   public:
    Scope(Activity& activity, std::uint64_t subject) : activity_(activity) {
      activity.calls_.add();
      activity.subject_.set(subject);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { activity_.subject_.set(none); }

   private:
    Activity& activity_;
  };

  /// A Scope that also tells of a slow call.
  class TimedScope {
   public:
    TimedScope(Activity& activity, std::uint64_t subject, SlowCallListener& listener,
               Since since = Since::anything)
        : activity_(activity),
          listener_(listener),
          started_(activity.timer.on() ? activity.timer.start(activity.calls(), since, times_) : 0),
          scope_(activity, subject) {}
    TimedScope(const TimedScope&) = delete;
    TimedScope& operator=(const TimedScope&) = delete;
    ~TimedScope() {
      if (started_ != 0 && activity_.timer.stop(activity_.calls(), started_, times_)) [[unlikely]] {
        listener_.on_slow_call(times_);
      }
    }

   private:
    Activity& activity_;
    SlowCallListener& listener_;
    CallTimes times_;
    const Ticks started_;  // Zero unless the call is timed.
    const Scope scope_;
  };

  explicit Activity(WatchdogSwitch& watchdog) : watchdog_(watchdog) {}

  void wake() {
    awake_.store(true);  // Pairs with awake(): see WatchdogSwitch.
    watchdog_.turn_on();
  }
  // Release: pairs with awake(), so the watchdog also sees the calls that were counted.
  void sleep() { awake_.store(false, std::memory_order_release); }

  [[nodiscard]] bool awake() const { return awake_.load(); }
  [[nodiscard]] std::uint64_t calls() const { return calls_.get(); }
  [[nodiscard]] std::uint64_t subject() const { return subject_.get(); }

  CallTimer timer;

 private:
  Counter calls_;
  Counter subject_;
  std::atomic<bool> awake_ = false;
  WatchdogSwitch& watchdog_;
};

}  // namespace cqrt::detail

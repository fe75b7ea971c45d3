#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "runtime/base/activity.h"
#include "runtime/base/clock.h"
#include "runtime/base/fork_guard.h"

namespace cqrt::detail {

/// The thread that calls `on_event` for all of a runtime's devices, one call at a time and in
/// order. It is apart from the housekeeping thread, so that a call that blocks holds up only later
/// calls.
///
/// Thread: any.
class EventThread {
 public:
  EventThread(WatchdogSwitch& watchdog, const ForkGuard& fork) : activity_(watchdog), fork_(fork) {}

  /// Does nothing if the thread runs or has been stopped. Throws Error.
  void start(const void* runtime, const std::function<void()>& on_thread_start);
  /// Makes the remaining calls, and drops later ones.
  void stop();

  /// `device` is its label, for the watchdog. `call` must not throw.
  void post(std::string device, std::function<void()> call);

  /// Whether the call under way has taken so long that nothing should wait for those behind it.
  [[nodiscard]] bool held_up() const;
  /// Returns when `done` holds, which a call must bring about, or when the thread is held up. On
  /// the thread itself it returns at once.
  void wait_until(const std::function<bool()>& done);

  [[nodiscard]] const Activity& activity() const { return activity_; }
  /// The device of the latest call.
  [[nodiscard]] std::string device() const;

 private:
  struct Call {
    std::string device;
    std::function<void()> run;
  };

  void serve();
  [[nodiscard]] bool held_up_at(Time now) const;

  Activity activity_;
  const ForkGuard& fork_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Call> calls_;
  std::string device_;
  std::optional<Time> call_began_;
  bool stopping_ = false;
  std::thread thread_;
  std::thread::id id_;
};

}  // namespace cqrt::detail

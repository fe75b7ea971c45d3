#pragma once

#include <cqrt/move_only.h>
#include <cqrt/queue.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <system_error>
#include <utility>

namespace cqrt {

namespace detail {

class QueueTimers;

/// A timer's place among those of its queue.
struct TimerNode {
  using Time = std::chrono::steady_clock::time_point;

  std::function<void()> callback;
  std::atomic<Time> due = Time::max();  ///< The maximum while it is not running.
  TimerNode* child = nullptr;
  TimerNode* sibling = nullptr;
  TimerNode* before = nullptr;  ///< Its elder sibling, or else its parent.
};

}  // namespace detail

/// A time-out of your own protocol. Its callback runs where its queue's handler runs, and never at
/// the same time, so the two need no lock between them. The timer holds its own bookkeeping, so
/// starting and cancelling it allocate nothing. It does not fire once its queue is closing.
///
/// Thread: any, its own callback included. Lifetime: may outlive its queue and the Runtime. The
/// destructor cancels it, so declare it after all that its callback uses.
class Timer {
 public:
  /// What `callback` throws goes to the queue's `on_error`. Throws Error if either is empty.
  Timer(const QueueRef& queue, std::function<void()> callback);
  template <detail::MaybeMoveOnly Callback>
  Timer(const QueueRef& queue, Callback&& callback)
      : Timer(queue, detail::as_function(std::forward<Callback>(callback))) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  /// Has the callback run once, no sooner than `delay` from now. This replaces an earlier start
  /// that has not fired. Returns ECANCELED if the queue is closing.
  std::error_code start(std::chrono::nanoseconds delay) noexcept;

  /// Returns whether the timer was started and had not fired. If the callback is running on another
  /// thread, this waits for it.
  bool cancel() noexcept;

 private:
  QueueRef queue_;
  detail::QueueTimers* timers_;
  detail::TimerNode node_;
};

}  // namespace cqrt

#pragma once

#include <cqrt/timer.h>

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>

#include "runtime/base/mailbox.h"
#include "runtime/base/timers.h"
#include "runtime/pool/strand.h"
#include "runtime/queue/timer_heap.h"

namespace cqrt::detail {

class QueueState;

/// The timers of one queue. Its core keeps one alarm for the first of them, and sends this object
/// down the strand when that rings. Nothing here allocates.
///
/// Thread: any, unless a member says otherwise. Lifetime: its queue's.
class QueueTimers final : private Mail, private StrandTask {
 public:
  explicit QueueTimers(QueueState& queue) : queue_(queue) {}

  /// For a new timer, which may have the address of one that its running callback has destroyed.
  void welcome(const TimerNode& timer) noexcept;
  /// These two return 0 or an errno value. The second leaves an earlier time as it is.
  int start(TimerNode& timer, Time due) noexcept;
  int start_by(TimerNode& timer, Time due) noexcept;
  /// See Timer::cancel.
  bool cancel(TimerNode& timer) noexcept;

  /// On the core, when the queue leaves it.
  void detach();

 private:
  int place(TimerNode& timer, Time due, bool may_postpone) noexcept;
  void advance_alarm();
  void deliver() noexcept override;  // Sets the alarm, on the core.
  void on_alarm();
  std::shared_ptr<void> run(Activity& activity) noexcept override;
  void fire(const TimerNode& timer, Activity& activity) noexcept;

  QueueState& queue_;
  Timers::Alarm alarm_{[this] { on_alarm(); }};  // The core's.
  std::shared_ptr<QueueState> queue_while_sent_;

  std::mutex mutex_;
  TimerHeap heap_;
  Time alarm_time_ = Time::max();  // What the core has been asked for.
  bool mailed_ = false;
  bool sent_down_strand_ = false;  // Its run will see to the next alarm.
  const TimerNode* firing_ = nullptr;
  std::uint64_t firing_thread_ = 0;
  bool* answer_to_cancel_ = nullptr;  // The first caller's, if any waits for `firing_`.
  std::uint64_t callbacks_ended_ = 0;
  std::condition_variable fired_;
};

}  // namespace cqrt::detail

#pragma once

#include <functional>
#include <memory>

#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

/// A fence whose callback is cqrt's own, and may run on any thread. False if the queue refuses.
bool fence_for_cqrt(QueueState& queue, std::function<void()> callback);

/// One of the queues of a QP that is being retired, and what the retirement awaits of it.
///
/// Thread: the housekeeping thread's.
struct QpQueue {
  [[nodiscard]] bool host_driven() const { return queue->home().host_driven(); }
  [[nodiscard]] bool has_undrained_entries() const;
  [[nodiscard]] bool paused_by_leases() const;

  /// Its handler is not running, and never runs again.
  [[nodiscard]] bool silent() const;
  /// No call of its handler that began before the retirement is still running.
  [[nodiscard]] bool earlier_handlers_returned() const;
  /// It will hand on nothing that was in its CQ when the QP had been destroyed.
  [[nodiscard]] bool cleared() const { return fenced_after_destroy || silent(); }

  /// Destroying a QP takes its entries out of the CQ, under the CQ's lock. So from the first of
  /// these calls to the last, a CQ that is otherwise polled without that lock is polled with it.
  /// The first has `on_locked` run on the core.
  void lock_polls(const std::function<void()>& on_locked);
  [[nodiscard]] bool polls_are_locked() const;
  void unlock_polls();

  /// For a closing queue on a host's core, which refuses a post: runs `callback` there once the
  /// queue is silent.
  void post_when_silent(std::function<void()> callback) const;

  std::shared_ptr<QueueState> queue;
  /// If not, the queue is closing. It then refuses a post or a fence unless it waits for some other
  /// retirement, and otherwise falls silent with no help from this one.
  bool held = false;
  bool handlers_passed = false;  ///< A post has run, after the handlers that were running.
  bool fenced_after_destroy = false;
  bool lock_asked = false;
  bool lock_seen = false;  ///< By the core.
};

}  // namespace cqrt::detail

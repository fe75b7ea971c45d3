#include "runtime/retire/qp_queue.h"

#include <utility>

namespace cqrt::detail {

bool fence_for_cqrt(QueueState& queue, std::function<void()> callback) {
  // A wait object has no handler to wait for, and its pool's workers may be the waiters.
  return queue.fence(std::move(callback), /*on_core=*/queue.consumer.waiters() != nullptr);
}

bool QpQueue::has_undrained_entries() const {
  return queue->consumer.waiters() != nullptr &&
         queue->consumer.handled() < queue->counters.batches.get();
}

bool QpQueue::paused_by_leases() const {
  return queue->counters.pauses.now() && queue->consumer.leases.full();
}

// These two ask for no turn of a host's core, which a thread in ~Queue may be the one to take.

bool QpQueue::silent() const {
  return queue->lifecycle.step() > CloseStep::handlers ||
         (queue->consumer.discarding() && queue->home().between_host_turns());
}

bool QpQueue::earlier_handlers_returned() const {
  return handlers_passed || queue->home().between_host_turns() || silent();
}

void QpQueue::lock_polls(const std::function<void()>& on_locked) {
  EntriesHandler* const entries = queue->consumer.entries();
  if (entries == nullptr || !entries->single_threaded) return;
  lock_asked = true;
  entries->lock_needed.fetch_add(1);
  queue->home().mailbox().post(on_locked);
}

bool QpQueue::polls_are_locked() const {
  if (!lock_asked) return true;
  return (lock_seen || queue->home().between_host_turns()) && !queue->counters.loans.now();
}

void QpQueue::unlock_polls() {
  if (std::exchange(lock_asked, false)) queue->consumer.entries()->lock_needed.fetch_sub(1);
}

void QpQueue::post_when_silent(std::function<void()> callback) const {
  queue->home().mailbox().post([self = *this, callback = std::move(callback)] {
    if (self.silent()) return self.queue->run_in_order(callback);
    self.post_when_silent(callback);
  });
}

}  // namespace cqrt::detail

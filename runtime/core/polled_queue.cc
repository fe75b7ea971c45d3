#include "runtime/core/polled_queue.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/prefetch.h"
#include "runtime/core/direct_wait.h"
#include "runtime/core/extended_poll.h"

namespace cqrt::detail {
namespace {

/// A busy core has nothing better to do than poll, but a turn's cost must not grow without bound.
constexpr std::uint64_t idle_queues_of_a_busy_core = 16;

}  // namespace

[[gnu::always_inline]] inline bool PolledQueue::has_room() {
  const QueueState& queue = *queue_;
  if (queue.consumer.leases.full() && !closing_) return false;  // A close never waits for leases.
  if (ring_size_ == 0) return true;
  // The consumer's count is on a cache line of its own, which is left there for as long as can be.
  const auto handed = static_cast<unsigned>(queue.counters.batches.get());
  if (handed - handled_seen_ < ring_size_) return true;
  handled_seen_ = static_cast<unsigned>(queue.consumer.handled());
  if (handed - handled_seen_ < ring_size_) return true;
  // Nor for a waiter that may never come.
  return queue.consumer.discarding() ||
         (queue.consumer.waiters() != nullptr && poll_limit_ != UINT64_MAX);
}

[[gnu::always_inline]] inline void PolledQueue::note_arrival() {
  set_.clock.note_work();
  if (!gaps_.in_gap()) return;
  const Duration gap = gaps_.end_gap(set_.clock.now());
  if (warmth_ != 0 && gap > set_.tuning.max_spin.load()) note_long_gap(gap);
}

[[gnu::always_inline]] inline void PolledQueue::dispatch(BatchBuffer& buffer, unsigned count) {
  QueueState& queue = *queue_;
  if (!admit(buffer, count, queue, set_, set_.completions)) return;
  if (ring_size_ == 0) {
    queue.counters.batches.add();
    queue.consumer.call_inline(buffer, set_.activity, Since::anything);
  } else if (!queue.consumer.discarding()) {
    queue.counters.batches.add();
    queue.consumer.hand_over(buffer);
    note_hand_over();
  }
}

/// Returns whether the poll has found entries.
[[gnu::always_inline]] inline bool PolledQueue::note_poll(int result) {
  if (result < 0) [[unlikely]] {
    on_failed_poll(result);
    return false;
  }
  if (paused_ || poll_failures_ != 0) [[unlikely]] {
    note_recovery();
  }
  result == 0 ? on_empty() : note_arrival();
  return result != 0;
}

[[gnu::always_inline]] inline PolledQueue::Step PolledQueue::take_batch(unsigned most) {
  BatchBuffer* const buffer = set_.buffers.spare();
  if (buffer == nullptr) [[unlikely]] {
    on_failure("allocating a buffer", ENOMEM, poll_failures_);
    return {};
  }
  const unsigned wanted = std::min(most, BatchBuffer::capacity);
  const int result = poll_batch(*queue_, token_, set_, *buffer, wanted);
  if (!note_poll(result)) return {};
  const auto count = static_cast<unsigned>(result);
  dispatch(*buffer, count);
  return {.count = count, .emptied = count < wanted};
}

[[gnu::always_inline]] inline PolledQueue::Step PolledQueue::read_in_place(unsigned most) {
  InPlaceRange range(*queue_, set_, most);
  if (!note_poll(range.start(token_))) return {};
  return {.count = range.finish(set_.activity, set_.completions, Since::anything),
          .emptied = range.emptied()};
}

unsigned PolledQueue::serve(unsigned limit) {
  routine_ = Routine::none;
  const auto budget = static_cast<unsigned>(
      std::min<std::uint64_t>(std::min(limit, budget_), poll_limit_ - polled_));
  if (given_up_) [[unlikely]] {
    on_empty();
    return 0;
  }
  if (ripe_ && lend()) [[unlikely]] {
    return 0;
  }
  unsigned taken = 0;
  while (true) {
    if (!has_room()) [[unlikely]] {
      pause();
      return taken;
    }
    const bool in_place = ring_size_ == 0 && InPlaceRange::allowed(*queue_);
    const Step step = in_place ? read_in_place(budget - taken) : take_batch(budget - taken);
    if (step.count == 0) return taken;
    polled_ += step.count;
    taken += step.count;
    if (step.emptied || taken == budget || in_child()) break;
  }
  if (taken == budget_) queue_->counters.budget_exhaustions.add();
  if (!milestones_.empty() && !in_child()) [[unlikely]] {
    pass_milestones(/*cq_empty=*/false);
  }
  routine_ = next_routine();
  return taken;
}

/// Whatever changes the answer either happens in a turn, or comes by way of `make_hot`.
inline PolledQueue::Routine PolledQueue::next_routine() const {
  const QueueState& queue = *queue_;
  if (ring_size_ != 0 || !hot() || closing_ || !milestones_.empty() || queue.lifecycle.retiring() ||
      queue.markers_in_flight.load() != 0 || queue.consumer.leases.full()) {
    return Routine::none;
  }
  // One poll must be enough for a turn.
  const EntriesHandler* const entries = queue.consumer.entries();
  if (entries == nullptr) {
    return budget_ <= BatchBuffer::capacity ? Routine::batches : Routine::none;
  }
  return budget_ <= BatchBuffer::capacity && InPlaceRange::allowed(queue) ? Routine::in_place
                                                                          : Routine::none;
}

int PolledQueue::read_routinely() {
  InPlaceRange range(*queue_, set_, budget_);
  if (const int result = range.start(token_); result <= 0) return result;
  const unsigned count = range.finish(set_.activity, set_.completions, Since::poll_only);
  if (count == budget_) queue_->counters.budget_exhaustions.add();
  return static_cast<int>(count);
}

void PolledQueue::end_routine(int poll_result) {
  // Without a buffer there was no poll, and the next turn sees to that.
  const bool polled = routine_ == Routine::in_place || set_.buffers.has_spare();
  routine_ = Routine::none;
  if (polled) note_poll(poll_result);
}

void PolledQueue::pause() {
  paused_ = true;
  queue_->counters.pauses.set(true);
  pass_milestones(/*cq_empty=*/false);
  if (!hot()) return;
  watch_consumer();
  // Look again, now that the consumer would tell of any progress.
  if (!has_room()) leave_hot_list(Heat::paused);
}

void PolledQueue::on_empty() {
  gaps_.note_empty(set_.clock.now());
  if (!milestones_.empty()) [[unlikely]] {
    pass_milestones(/*cq_empty=*/true);
    if (!hot()) return;
  }
  if (given_up_ || queue_->faults.has(Fault::device_dead)) [[unlikely]] {
    return leave_hot_list(Heat::failing);
  }
  if (worth_keeping_hot() || eventless_) return;
  if (armed_) return leave_hot_list(Heat::cold);

  // It stays hot for one more poll: a completion that landed since the last raises no event.
  const int error = channel_->arm(queue_->cq, token_);
  if (error == 0) {
    armed_ = true;
  } else if (error == EOPNOTSUPP || error == ENOSYS) {
    do_without_events();
  } else {
    return on_failure("ibv_req_notify_cq", error, arm_failures_);
  }
  if (std::exchange(arm_failures_, 0) != 0) note_recovery();
}

bool PolledQueue::worth_keeping_hot() const {
  return (gaps_.worth_spinning(set_.clock.now()) && !set_.clock.crowded()) ||
         (set_.tuning.wait == WaitMode::busy && set_.hot_count.get() <= idle_queues_of_a_busy_core);
}

void PolledQueue::on_event() {
  // Among thousands of queues, one that wakes has left the cache.
  prefetch(std::span(this, 1));
  prefetch(std::span(queue_.get(), 1));
  queue_->cq.count_event();
  if (std::exchange(armed_, false)) channel_->note_disarmed();
  if (DirectWait* const waiters = ripe_ ? direct() : nullptr) waiters->note_event();
  if (heat_ == Heat::cold) make_hot();
}

void PolledQueue::make_hot() {
  routine_ = Routine::none;
  if (heat_ == Heat::hot || heat_ == Heat::spent) return;
  if (heat_ == Heat::lent) return recall();
  if (heat_ == Heat::cold) --set_.cold_count;
  heat_ = Heat::hot;
  set_.hot_count.add();
  set_.hot.push(*this);
}

void PolledQueue::leave_hot_list(Heat heat) {
  heat_ = heat;
  set_.hot_count.set(set_.hot_count.get() - 1);
  if (heat == Heat::cold) ++set_.cold_count;
}

}  // namespace cqrt::detail

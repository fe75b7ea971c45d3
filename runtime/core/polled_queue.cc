#include "runtime/core/polled_queue.h"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace cqrt::detail {
namespace {

constexpr std::uint64_t batches_per_sample = 64;
/// A busy core has nothing better to do than poll, but a turn's cost must not grow without bound.
constexpr std::uint64_t idle_queues_of_a_busy_core = 16;

/// The only work that is done for each completion: one instruction each in a full batch.
inline bool any_failed(const BatchBuffer& buffer) {
  unsigned statuses = IBV_WC_SUCCESS;
  if (buffer.size() == BatchBuffer::capacity) {
    // In four chains, since one would take a cycle for each entry.
    constexpr unsigned quarter = BatchBuffer::capacity / 4;
#pragma GCC unroll 4
    for (unsigned first = 0; first < BatchBuffer::capacity; first += quarter) {
      unsigned chain = IBV_WC_SUCCESS;
#pragma GCC unroll 16
      for (unsigned index = 0; index < quarter; ++index) {
        chain |= buffer.entries[first + index].status;
      }
      if (chain != IBV_WC_SUCCESS) return true;
    }
  } else {
    for (const ibv_wc& entry : buffer.filled()) statuses |= entry.status;
  }
  return statuses != IBV_WC_SUCCESS;
}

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

[[gnu::always_inline]] inline void PolledQueue::dispatch(BatchBuffer& buffer) {
  QueueState& queue = *queue_;
  // A marker fails, unless the device was slow to stop its QP. So one that was given up is still
  // found. seq_cst: pairs with the increment that comes before a marker is posted.
  if (any_failed(buffer) || queue.markers_in_flight.load() != 0) [[unlikely]] {
    sift(buffer);
    if (buffer.size() == 0) return;
  }
  queue.counters.completions.add(buffer.size());
  set_.completions.add(buffer.size());

  buffer.consumer = &queue.consumer;
  buffer.sampled_into = nullptr;
  if (queue.counters.batches.get() % batches_per_sample == 0) [[unlikely]] {
    buffer.sampled_into = &set_.histograms;
    buffer.sampled_at = Clock::now();
    set_.histograms.size.record(buffer.size());
  }

  if (ring_size_ == 0) {
    queue.counters.batches.add();
    queue.consumer.call_inline(buffer, set_.activity);
  } else if (!queue.consumer.discarding()) {
    queue.counters.batches.add();
    queue.consumer.hand_over(buffer);
  }
}

unsigned PolledQueue::serve(unsigned limit) {
  const auto budget = static_cast<unsigned>(
      std::min<std::uint64_t>(std::min(limit, budget_), poll_limit_ - polled_));
  if (given_up_) [[unlikely]] {
    on_empty();
    return 0;
  }
  unsigned taken = 0;
  while (true) {
    if (!has_room()) [[unlikely]] {
      pause();
      return taken;
    }
    BatchBuffer* const buffer = set_.buffers.spare();
    if (buffer == nullptr) [[unlikely]] {
      on_failure("allocating a buffer", ENOMEM, poll_failures_);
      return taken;
    }

    const unsigned wanted = std::min(budget - taken, BatchBuffer::capacity);
    const int result = queue_->cq.poll(token_, {buffer->entries.data(), wanted});
    if (result < 0) [[unlikely]] {
      on_failed_poll(result);
      return taken;
    }
    if (paused_ || poll_failures_ != 0) [[unlikely]] {
      note_recovery();
    }
    if (result == 0) {
      on_empty();
      return taken;
    }

    set_.clock.note_work();
    if (empty_) {
      empty_ = false;
      window_.observe(set_.clock.now() - empty_since_);
    }
    const auto count = static_cast<unsigned>(result);
    polled_ += count;
    taken += count;
    buffer->cost = count;
    dispatch(*buffer);
    if (count < wanted || taken == budget) break;
  }
  if (taken == budget_) queue_->counters.budget_exhaustions.add();
  if (!milestones_.empty()) [[unlikely]] {
    pass_milestones(/*cq_empty=*/false);
  }
  return taken;
}

/// Takes the markers out, and counts the failures.
void PolledQueue::sift(BatchBuffer& buffer) {
  ibv_wc* const first = buffer.entries.data();
  const ibv_wc* const kept_end = std::remove_if(
      first, first + buffer.size(),
      [this](const ibv_wc& entry) { return set_.links.retirements->claim_marker(entry); });
  buffer.cost = static_cast<unsigned>(kept_end - first);
  queue_->counters.count_errors(buffer.filled());
}

void PolledQueue::pause() {
  if (!std::exchange(paused_, true)) {
    queue_->counters.pauses.add();
    queue_->counters.paused.set(1);
  }
  pass_milestones(/*cq_empty=*/false);
  if (!hot()) return;
  watch_consumer();
  // Look again, now that the consumer would tell of any progress.
  if (!has_room()) leave_hot_list(Heat::paused);
}

void PolledQueue::on_empty() {
  if (!empty_) {
    empty_ = true;
    empty_since_ = set_.clock.now();
  }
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
  return set_.clock.now() - empty_since_ < window_.length() ||
         (set_.plan.wait == WaitMode::busy && set_.hot_count.get() <= idle_queues_of_a_busy_core);
}

void PolledQueue::on_event() {
  queue_->cq.count_event();
  if (std::exchange(armed_, false)) channel_->note_disarmed();
  if (heat_ == Heat::cold) make_hot();
}

void PolledQueue::make_hot() {
  if (heat_ == Heat::hot || heat_ == Heat::spent) return;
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

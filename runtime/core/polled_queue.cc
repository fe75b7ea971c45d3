#include "runtime/core/polled_queue.h"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace cqrt::detail {
namespace {

constexpr std::uint64_t bursts_per_sample = 64;
/// A busy core has nothing better to do than poll, but a turn's cost must not grow without bound.
constexpr std::uint64_t idle_queues_of_a_busy_core = 16;

/// The only work that is done for each completion: one instruction each in a full burst.
inline bool any_failed(const BatchBuffer& burst) {
  unsigned statuses = IBV_WC_SUCCESS;
  if (burst.size() == BatchBuffer::capacity) {
    // In four chains, since one would take a cycle for each entry.
    constexpr unsigned quarter = BatchBuffer::capacity / 4;
#pragma GCC unroll 4
    for (unsigned first = 0; first < BatchBuffer::capacity; first += quarter) {
      unsigned chain = IBV_WC_SUCCESS;
#pragma GCC unroll 16
      for (unsigned index = 0; index < quarter; ++index) {
        chain |= burst.entries[first + index].status;
      }
      if (chain != IBV_WC_SUCCESS) return true;
    }
  } else {
    for (const ibv_wc& entry : burst.filled()) statuses |= entry.status;
  }
  return statuses != IBV_WC_SUCCESS;
}

}  // namespace

[[gnu::always_inline]] inline bool PolledQueue::has_room() {
  const QueueState& queue = *queue_;
  if (queue.leases.full() && !closing_) return false;  // A close never waits for leases.
  if (ring_size_ == 0) return true;
  // The consumer's count is on a cache line of its own, which is left there for as long as can be.
  const auto handed = static_cast<unsigned>(queue.counters.bursts.get());
  if (handed - handled_seen_ < ring_size_) return true;
  handled_seen_ = static_cast<unsigned>(queue.backlog.handled());
  if (handed - handled_seen_ < ring_size_) return true;
  // Nor for a waiter that may never come.
  return queue.discarding() || (queue.wait_list() != nullptr && poll_limit_ != UINT64_MAX);
}

[[gnu::always_inline]] inline void PolledQueue::dispatch(BatchBuffer& burst) {
  QueueState& queue = *queue_;
  // seq_cst: pairs with the increment that comes before a marker is posted.
  if (any_failed(burst) || queue.markers_in_flight.load() != 0) [[unlikely]] {
    sift(burst);
    if (burst.size() == 0) return;
  }
  queue.counters.completions.add(burst.size());
  set_.completions.add(burst.size());

  burst.queue = &queue;
  burst.sampled_at = {};
  if (queue.counters.bursts.get() % bursts_per_sample == 0) [[unlikely]] {
    burst.sampled_at = Clock::now();
    set_.home.batch_size.record(burst.size());
  }

  if (ring_size_ == 0) {
    queue.counters.bursts.add();
    queue.handle(burst, set_.home.activity);
    // Relaxed: only the handler, which has returned on this thread, takes the count off zero.
    if (burst.owners.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      set_.home.store.claim_spare();
      queue.disown(burst);
    }
  } else if (!queue.discarding()) {
    queue.counters.bursts.add();
    set_.home.store.claim_spare();
    queue.hand_over(burst);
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
      stall();
      return taken;
    }
    BatchBuffer* const burst = set_.home.store.spare();
    if (burst == nullptr) [[unlikely]] {
      on_failure("allocating a buffer", ENOMEM, poll_failures_);
      return taken;
    }

    const unsigned wanted = std::min(budget - taken, BatchBuffer::capacity);
    const int result = ibv_poll_cq(cq_, static_cast<int>(wanted), burst->entries.data());
    if (result < 0) [[unlikely]] {
      on_failure("ibv_poll_cq", EIO, poll_failures_);
      return taken;
    }
    if (stalled_ || poll_failures_ != 0) [[unlikely]] {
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
    burst->cost = count;
    dispatch(*burst);
    if (count < wanted || taken == budget) break;
  }
  if (taken == budget_) queue_->counters.budget_exhaustions.add();
  if (!poll_marks_.empty()) [[unlikely]] {
    pass_poll_marks(/*cq_empty=*/false);
  }
  return taken;
}

/// Takes the markers out, and counts the failures.
void PolledQueue::sift(BatchBuffer& burst) {
  if (queue_->markers_in_flight.load() != 0) {
    ibv_wc* const end = burst.entries.data() + burst.size();
    const ibv_wc* const kept_end = std::remove_if(
        burst.entries.data(), end,
        [this](const ibv_wc& entry) { return set_.housekeeper.retirements().claim_marker(entry); });
    const auto count = static_cast<unsigned>(end - kept_end);
    burst.cost -= count;
    if (count != 0) queue_->markers_in_flight.fetch_sub(count);
  }
  queue_->counters.count_errors(burst.filled());
}

void PolledQueue::stall() {
  if (!std::exchange(stalled_, true)) {
    queue_->counters.stalls.add();
    queue_->counters.stalled.set(1);
  }
  pass_poll_marks(/*cq_empty=*/false);
  if (!hot()) return;
  watch_consumer();
  // Look again, now that the consumer would tell of any progress.
  if (!has_room()) leave_hot_list(Heat::parked);
}

void PolledQueue::on_empty() {
  if (!empty_) {
    empty_ = true;
    empty_since_ = set_.clock.now();
  }
  if (!poll_marks_.empty()) [[unlikely]] {
    pass_poll_marks(/*cq_empty=*/true);
    if (!hot()) return;
  }
  if (given_up_ || queue_->has(Fault::device_dead)) [[unlikely]] {
    return leave_hot_list(Heat::parked);
  }
  if (worth_keeping_hot()) return;
  if (armed_) return leave_hot_list(Heat::cold);

  // It stays hot for one more poll: a completion that landed since the last raises no event.
  if (const int error = channel_.arm(cq_); error != 0) {
    return on_failure("ibv_req_notify_cq", error, arm_failures_);
  }
  armed_ = true;
  if (std::exchange(arm_failures_, 0) != 0) note_recovery();
}

bool PolledQueue::worth_keeping_hot() const {
  return set_.clock.now() - empty_since_ < window_.length() ||
         (set_.settings.wait == WaitMode::busy &&
          set_.hot_count.get() <= idle_queues_of_a_busy_core);
}

void PolledQueue::on_event() {
  queue_->counters.events.add();
  if (acks_.add(cq_)) queue_->counters.ack_calls.add();
  if (std::exchange(armed_, false)) channel_.note_disarmed();
  if (heat_ == Heat::cold) make_hot();
}

void PolledQueue::make_hot() {
  if (heat_ == Heat::hot || heat_ == Heat::drained) return;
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

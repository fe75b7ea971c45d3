// The core's side of a queue: when it lends the token, and how it gets it back.

#include <utility>

#include "runtime/base/probes.h"
#include "runtime/core/direct_wait.h"
#include "runtime/core/polled_queue.h"

namespace cqrt::detail {
namespace {

/// Twice the batches that can be handed over, so the handler is known to return. A loan that brings
/// nothing costs the core one more wake-up, which is little beside this many.
constexpr std::uint8_t batches_that_earn_a_loan = 16;

}  // namespace

DirectWait* PolledQueue::direct() const {
  const WaitList* const waiters = queue_->consumer.waiters();
  return waiters == nullptr ? nullptr : static_cast<DirectWait*>(waiters->direct.get());
}

void PolledQueue::note_hand_over() {
  if (const WaitList* const waiters = queue_->consumer.waiters()) {
    if (waiters->waited_on_this_cpu()) set_.clock.make_way();
    return;
  }
  if (!queue_->consumer.can_borrow()) return;
  if (warmth_ < batches_that_earn_a_loan) ++warmth_;
  ripe_ = warmth_ == batches_that_earn_a_loan;
}

void PolledQueue::note_long_gap(Duration gap) {
  // A CQ that is empty because its handler is slow to post again is as hot as can be.
  const Consumer& consumer = queue_->consumer;
  const bool handler_was_busy =
      consumer.handled() < queue_->counters.batches.get() || gap < 2 * consumer.handler_time();
  if (!gaps_.window_open() && !handler_was_busy) warmth_ = 0;
}

bool PolledQueue::needs_core() const {
  return closing_ || !milestones_.empty() || poll_failures_ != 0 || arm_failures_ != 0 ||
         queue_->faults.any() || queue_->lifecycle.retiring() || queue_->consumer.leases.full() ||
         queue_->consumer.discarding();
}

bool PolledQueue::lend() {
  DirectWait* const waiters = direct();
  ripe_ = waiters != nullptr;
  if (needs_core()) return false;
  if (waiters != nullptr) {
    if (eventless_ || waiters_error_ != 0 || !waiters->works()) return false;
  } else {
    loan_ = set_.loans.take(set_);
    if (loan_ == nullptr) return false;
  }

  end_pause();
  watch_consumer();  // Or progress that a pause asked to hear of would recall the loan.
  leave_hot_list(Heat::lent);
  queue_->counters.loans.set(true);
  probe::loan_start(queue_->id());
  set_.clock.forgo_spin();
  if (waiters == nullptr) {
    loan_->begin(*this, *queue_, {.token = std::move(token_), .gaps = gaps_});
    return true;
  }
  // mlx5 needs events to be read by the thread that arms, so the channel goes with the token.
  channel_->stop_watching();
  if (armed_) channel_->note_disarmed();
  waiters->lend(std::move(token_), std::exchange(armed_, false));
  queue_->consumer.waiters()->wake_one();
  return true;
}

void PolledQueue::recall() {
  if (loan_ != nullptr) return loan_->recall();
  if (auto returned = direct()->recall()) {
    come_home(std::move(returned->token), returned->failed_poll);
  }
}

void PolledQueue::end_loan(Loan::Contents contents) {
  loan_ = nullptr;
  gaps_ = contents.gaps;
  follow_tuning();  // The gaps may have been away during a change.
  if (contents.ending == Loan::Ending::idle) {
    // The borrower has spun for it, and gets it again with its next batch.
    set_.clock.forgo_spin();
  } else {
    warmth_ = 0;
  }
  come_home(std::move(contents.token), contents.failed_poll);
}

void PolledQueue::come_home(PollToken token, int failed_poll) {
  token_ = std::move(token);
  queue_->counters.loans.set(false);
  probe::loan_end(queue_->id());
  handled_seen_ = static_cast<unsigned>(queue_->consumer.handled());
  heat_ = Heat::hot;
  set_.hot_count.add();
  if (failed_poll != 0) on_failed_poll(failed_poll);
  if (hot()) set_.hot.push(*this);
}

}  // namespace cqrt::detail

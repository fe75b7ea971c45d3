#include "runtime/core/loan.h"

#include <algorithm>
#include <utility>

#include "runtime/core/extended_poll.h"
#include "runtime/core/polled_queue.h"

// NOLINTBEGIN(bugprone-unchecked-optional-access): a loan that is out has its contents.

namespace cqrt::detail {

void Loan::begin(PolledQueue& lender, QueueState& queue, Contents contents) {
  lender_ = &lender;
  queue_ = &queue;
  contents_.emplace(std::move(contents));
  last_look_ = home_.clock.now();
  recalled_.store(false, std::memory_order_relaxed);
  queue.consumer.submit(*this);
}

/// As a task it comes after every batch that was handed over, which keeps the order.
std::shared_ptr<void> Loan::run(Activity& /*activity*/) noexcept {
  queue_->consumer.set_source(this);
  return nullptr;
}

Source::Draw Loan::draw(RunnerThread& thread, unsigned allowance) noexcept {
  QueueState& queue = *queue_;
  if (recalled_.load(std::memory_order_relaxed) || queue.consumer.leases.full()) [[unlikely]] {
    return give_back(Ending::needed);
  }
  if (InPlaceRange::allowed(queue)) return draw_in_place(thread, allowance);
  if (buffer_ == nullptr) [[unlikely]] {
    buffer_ = home_.loans.buffers.claim_shared();
    if (buffer_ == nullptr) return give_back(Ending::needed);
  }

  const unsigned wanted = std::min(allowance, BatchBuffer::capacity);
  const int result = poll_batch(queue, contents_->token, home_, *buffer_, wanted);
  if (result <= 0) return on_fruitless_poll(thread, result);

  note_arrival(thread);
  const auto count = static_cast<unsigned>(result);
  if (count == allowance) queue.counters.budget_exhaustions.add();
  if (admit(*buffer_, count, queue, home_, completions)) {
    queue.counters.batches.add();
    if (queue.consumer.call_lent(*buffer_, thread.activity())) buffer_ = nullptr;
  }
  return {.worked = true, .allowance = count < wanted ? 0 : allowance - count};
}

Source::Draw Loan::draw_in_place(RunnerThread& thread, unsigned allowance) noexcept {
  InPlaceRange range(*queue_, home_, allowance);
  if (const int result = range.start(contents_->token); result <= 0) {
    return on_fruitless_poll(thread, result);
  }
  note_arrival(thread);
  const unsigned count = range.finish(thread.activity(), completions, Since::poll_only);
  if (count == allowance) queue_->counters.budget_exhaustions.add();
  if (range.made_batch()) queue_->consumer.finish_lent();
  return {.worked = true, .allowance = range.emptied() ? 0 : allowance - count};
}

inline void Loan::note_arrival(RunnerThread& thread) {
  thread.note_work();
  if (contents_->gaps.in_gap()) contents_->gaps.end_gap(last_look_);
}

Source::Draw Loan::on_fruitless_poll(RunnerThread& thread, int result) {
  if (result < 0) [[unlikely]] {
    contents_->failed_poll = result;
    return give_back(Ending::needed);
  }
  Gaps& gaps = contents_->gaps;
  last_look_ = thread.note_idleness();
  gaps.note_empty(last_look_);
  if (!gaps.window_open() || thread.crowded()) return give_back(Ending::declined);
  return gaps.worth_spinning(last_look_) ? Draw{} : give_back(Ending::idle);
}

Source::Draw Loan::give_back(Ending ending) {
  contents_->ending = ending;
  if (BatchBuffer* const buffer = std::exchange(buffer_, nullptr)) {
    buffer->store->give_back(*buffer);
  }
  queue_->consumer.set_source(nullptr);
  home_.reactor.mailbox().send(*this);  // A core outlives its open queues.
  return {};
}

void Loan::deliver() noexcept {
  Contents contents = std::move(*contents_);
  home_.loans.put_back(*this);
  lender_->end_loan(std::move(contents));
}

}  // namespace cqrt::detail

// NOLINTEND(bugprone-unchecked-optional-access)

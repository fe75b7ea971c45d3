// The core's side of a queue, off the data path: fences, failures, and its coming and going.

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/core/direct_wait.h"
#include "runtime/core/polled_queue.h"

namespace cqrt::detail {
namespace {

constexpr Duration first_retry = std::chrono::milliseconds(1);
constexpr unsigned most_retry_doublings = 10;
/// After this many, nothing waits any more for what a closing or overrun CQ may hold.
constexpr unsigned failures_of_a_broken_cq = 4;

/// A busy core keeps a few queues hot whatever their gaps. The rest must earn it.
WaitMode queue_wait_mode(WaitMode core) {
  return core == WaitMode::busy ? WaitMode::adaptive : core;
}

Channel* channel_of(const Cq& cq, QueueSet& set) {
  ibv_comp_channel* const channel = cq.handle()->channel;
  if (channel == nullptr) return nullptr;
  return &set.channels.try_emplace(channel, set.reactor, channel, cq.device().events())
              .first->second;
}

}  // namespace

void PolledQueue::attach(QueueSet& set, std::shared_ptr<QueueState> queue) {
  PolledQueue& self = *new PolledQueue(set, std::move(queue));
  self.ripe_ = self.direct() != nullptr;
  if (self.channel_ != nullptr) {
    ++self.channel_->queues;
  } else {
    self.do_without_events();
  }
  // It has never been armed, so no event names it yet.
  self.queue_->cq.handle()->cq_context = &self;
  self.queue_->poller = &self;
  self.reconsider();
}

PolledQueue::PolledQueue(QueueSet& set, std::shared_ptr<QueueState> queue)
    : set_(set),
      queue_(std::move(queue)),
      token_(queue_->cq.take_token()),
      ring_size_(queue_->consumer.ring_size()),
      gaps_(SpinWindow(queue_wait_mode(set.tuning.wait), set.tuning.max_spin)),
      channel_(channel_of(queue_->cq, set)) {}

void PolledQueue::reconsider() {
  if (heat_ == Heat::spent) return;
  follow_tuning();
  closing_ = queue_->lifecycle.closing();
  if (closing_) queue_->consumer.pin();
  if (poll_failures_ == 0 && arm_failures_ == 0) queue_->faults.remove(Fault::polling);
  watch_consumer();
  if (poll_limit_ == UINT64_MAX) tell_waiters();
  set_.links.closer.poll_rest_if_sealed(queue_);
  make_hot();  // Its next turn finds out whether it should be.
}

void PolledQueue::follow_tuning() {
  const Tuning& tuning = set_.tuning;
  queue_->consumer.follow_budget(tuning.budget);
  budget_ = queue_->consumer.budget();
  queue_->cq.set_ack_batch(tuning.ack_batch);
  gaps_.follow(queue_wait_mode(tuning.wait), tuning.max_spin);
  if (eventless_) do_without_events();
}

void PolledQueue::after_polling(Milestone& milestone) {
  milestones_.add(polled_ + queue_->cq.one_cqs_worth(), milestone);
  make_hot();
}

void PolledQueue::after_taking(Milestone& milestone) {
  queue_->consumer.waiters()->fences.add(queue_->counters.batches.get(), milestone);
  watch_consumer();
}

void PolledQueue::pass_milestones(bool cq_empty) {
  milestones_.pass(cq_empty ? Milestones::end : polled_);
}

void PolledQueue::watch_consumer() {
  queue_->consumer.watch_progress(queue_->counters.batches.get(), paused_);
}

void PolledQueue::tell_waiters() {
  WaitList* const waiters = queue_->consumer.waiters();
  if (waiters == nullptr) return;
  int error = 0;
  if (queue_->faults.has(Fault::polling)) error = EIO;
  if (queue_->faults.has(Fault::overrun)) error = EOVERFLOW;
  if (queue_->faults.has(Fault::device_dead)) error = ENODEV;
  if (queue_->consumer.discarding() || (closing_ && !waiters->retained())) error = ECANCELED;
  if (error == waiters_error_) return;
  waiters_error_ = static_cast<std::int16_t>(error);
  // A waiter does not come back after a lasting error, so that must follow all that a later poll
  // may find. It is not held up for long, since such a CQ is given up if its polls keep failing.
  const bool lasting = error != 0 && error != EIO;
  if (!lasting && poll_failures_ != 0) return waiters->end(error);
  milestones_.add(polled_ + queue_->cq.one_cqs_worth(), [this, error] {
    if (error == waiters_error_) queue_->consumer.waiters()->end(error);
  });
}

void PolledQueue::do_without_events() {
  eventless_ = true;
  if (set_.tuning.wait != WaitMode::busy) queue_->cq.device().warn_of_polling();
}

void PolledQueue::on_failed_poll(int result) {
  if (result != -EINVAL || !queue_->cq.device().provider().stale_entry_fails_poll) {
    return on_failure("ibv_poll_cq", EIO, poll_failures_);
  }
  // The poll took one entry out, and the next turn goes on behind it.
  set_.clock.note_work();
  ++polled_;
  pass_milestones(/*cq_empty=*/false);
}

void PolledQueue::on_failure(const char* call, int error, std::uint8_t& failures) {
  const bool dead = queue_->faults.has(Fault::device_dead);
  if (failures != UINT8_MAX) ++failures;
  if (failures == 1 && !dead) {
    // An async event may give the true cause, in which case this is no news.
    set_.links.services->housekeeping.mailbox().post(
        [queue = queue_, device = queue_->cq.device().events(),
         failure = call_failed(queue_->label(), call, error,
                               "cqrt keeps trying; if the device has failed (see the kernel log), "
                               "close the queue")] {
          device->read_pending();
          queue->fail(Fault::polling, failure);
        });
  }
  end_pause();
  // A fence must not pass entries that a later poll could deliver. So it waits for a CQ that may
  // recover, and a CQ that is given up is never polled again.
  const bool ending = closing_ || queue_->faults.has(Fault::overrun);
  given_up_ = dead || (ending && poll_failures_ >= failures_of_a_broken_cq);
  pass_milestones(/*cq_empty=*/given_up_);
  if (!hot()) return;
  leave_hot_list(Heat::failing);
  if (!given_up_) retry_later(failures);
}

void PolledQueue::retry_later(unsigned failures) {
  cancel_retry();
  set_.retries[this] = set_.reactor.timers().after(
      first_retry * (1U << std::min(failures - 1, most_retry_doublings)), [this] {
        set_.retries.erase(this);
        make_hot();
      });
}

void PolledQueue::cancel_retry() {
  if (const auto retry = set_.retries.extract(this)) set_.reactor.timers().cancel(retry.mapped());
}

void PolledQueue::note_recovery() {
  end_pause();
  poll_failures_ = 0;
  if (arm_failures_ == 0 && queue_->faults.has(Fault::polling)) queue_->notify_core();
}

void PolledQueue::end_pause() {
  paused_ = false;
  queue_->counters.pauses.set(false);
}

void PolledQueue::poll_rest(std::function<void()> action) {
  poll_limit_ = polled_ + queue_->cq.one_cqs_worth();
  milestones_.add(poll_limit_, [this, action = std::move(action)] {
    leave_hot_list(Heat::spent);
    end_pause();
    action();
  });
}

PollToken PolledQueue::detach() {
  const std::unique_ptr<PolledQueue> self(this);
  if (DirectWait* const waiters = direct()) waiters->close();
  cancel_retry();
  ibv_cq* const cq = queue_->cq.handle();
  cq->cq_context = nullptr;  // From here the channel acks its events one by one.
  if (armed_) channel_->note_disarmed();
  if (channel_ != nullptr && --channel_->queues == 0) set_.channels.erase(cq->channel);
  return std::move(token_);
}

}  // namespace cqrt::detail

#include "cli/soak/connection.h"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace cqrt::soak {
namespace {

/// Where the device may never confirm a drain. Elsewhere, a retire that does not end is a hang.
constexpr std::chrono::milliseconds short_retire_limit{5};
constexpr std::chrono::hours no_retire_limit{24};

}  // namespace

Connection::Connection(const std::shared_ptr<Stage>& stage, RequestId id, CheckedQueue& send_queue,
                       CheckedQueue& receive_queue, unsigned window, Dice dice)
    : stage_(*stage),
      shared_stage_(stage),
      id_(id),
      window_(window),
      signal_interval_(std::min(stage->adapter.allowances().unsignalled_sends ? window : 1,
                                dice.pick({1U, 1U, 1U, 2U, 8U}))),
      traffic_(dice.one_in(6) ? dice.pick({Traffic::unanswered_sends, Traffic::unanswered_sends,
                                           Traffic::never_connected})
                              : dice.pick({Traffic::writes, Traffic::writes, Traffic::sends,
                                           Traffic::sends, Traffic::sends_to_srq})),
      sends_{send_queue, Ledger(signal_interval_, send_queue.ordered())},
      receives_{receive_queue, Ledger(1, receive_queue.ordered())} {
  create_qp();
  ++send_queue.history.unguarded_qps;
  ++receive_queue.history.unguarded_qps;
  stage_.expect();
}

void Connection::create_qp() {
  ibv_pd* const pd = stage_.adapter.pd();
  region_.reset(created(testing::reg_mr(pd, memory_.data(), sizeof(memory_),
                                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
                        "ibv_reg_mr"));
  if (traffic_ == Traffic::sends_to_srq) {
    ibv_srq_init_attr attributes{.srq_context = nullptr, .attr = {window_, 1, 0}};
    srq_.reset(testing::create_srq(pd, &attributes));
    if (!srq_) traffic_ = Traffic::sends;  // Not every device has them.
  }
  ibv_qp_init_attr attributes{};
  attributes.send_cq = sends_.queue.ref().cq();
  attributes.recv_cq = receives_.queue.ref().cq();
  attributes.srq = srq_.get();
  attributes.cap = {window_, window_, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  qp_.reset(created(testing::create_qp(pd, &attributes), "ibv_create_qp"));
  stage_.note_qp_number(qp_->qp_num);
  if (traffic_ != Traffic::never_connected) {
    stage_.adapter.connect(qp_.get(), qp_.get());
  }
}

void Connection::violation(Count count, const std::string& message, std::uint64_t amount) const {
  const std::array<std::string, 5> traffics{"writes", "sends", "sends to an SRQ",
                                            "unanswered sends", "never connected"};
  stage_.violation(count,
                   "QP " + std::to_string(id_.connection) + " (" +
                       traffics.at(static_cast<std::size_t>(traffic_)) + "): " + message,
                   amount);
}

/// Only then does the reference know what a CQ holds without a drain.
bool Connection::completes_as_it_posts() const {
  const Allowances& allowances = stage_.adapter.allowances();
  // Elsewhere the flushes of a failed QP may never come, or be made only by a later poll.
  const bool flushes_at_once = allowances.drains && allowances.keeps_entries;
  return traffic_ == Traffic::writes && stage_.adapter.soft() != nullptr && !stage_.killed &&
         !stage_.may_hang && (!stopped_ || allowances.keeps_entries) &&
         (!sabotaged_ || flushes_at_once);
}

void Connection::fence() {
  CheckedQueue& queue = sends_.queue;
  std::unique_lock lock(mutex_);
  const std::uint32_t posted = sends_.ledger.posted();
  lock.unlock();
  queue.fence([this, &queue, posted] {
    const std::lock_guard relock(mutex_);
    // A waiter enters its completions in the ledger only after it has copied them out.
    if (completes_as_it_posts() && queue.has_handler() && !queue.history.discarding &&
        !queue.errors.may_overrun && sends_.ledger.missing(posted) != 0) {
      violation(Count::unsafe_releases, "a fence overtook completions on " + queue.description());
    }
  });
}

bool Connection::fail(Failure failure) {
  const std::lock_guard lock(mutex_);
  if (stopped_ || traffic_ == Traffic::never_connected || std::exchange(sabotaged_, true)) {
    return false;
  }
  stage_.tally.add_recall(Recall::fault, whereabouts());
  if (failure == Failure::moved_to_error) {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    return testing::modify_qp(qp_.get(), &attributes, IBV_QP_STATE) == 0;
  }
  ++sends_.queue.errors.failed_qps;
  if (&receives_.queue != &sends_.queue) ++receives_.queue.errors.failed_qps;
  if (failure == Failure::fatal_event) {
    stage_.adapter.soft()->raise({.element = {.qp = qp_.get()}, .event_type = IBV_EVENT_QP_FATAL});
  } else {
    spoil_next_send_ = true;
    wanted_ += signal_interval_;
    refill();
  }
  return true;
}

void Connection::raise_harmless_event() {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  stage_.adapter.soft()->raise({.element = {.qp = qp_.get()}, .event_type = IBV_EVENT_COMM_EST});
}

/// Returns whether the caller is the first to end the connection.
bool Connection::stop() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(stopped_, true)) return false;
  stopped_before_close_ = !sends_.queue.history.closing;
  stage_.notify();
  return true;
}

void Connection::destroy_qp() {
  // Nothing else touches these once the connection has stopped.
  qp_.reset();
  srq_.reset();
  region_.reset();
}

void Connection::let_queues_close() {
  --sends_.queue.history.unguarded_qps;
  --receives_.queue.history.unguarded_qps;
  stage_.notify();
}

void Connection::abandon() {
  if (!stop()) return;
  destroy_qp();
  let_queues_close();
  stage_.fulfil();
}

CheckedQueue& Connection::other_than(const CheckedQueue& queue) const {
  return &queue == &sends_.queue ? receives_.queue : sends_.queue;
}

Whereabouts Connection::whereabouts() const {
  return sends_.queue.whereabouts() | receives_.queue.whereabouts();
}

bool Connection::can_drain() const {
  const Allowances& allowances = stage_.adapter.allowances();
  return traffic_ == Traffic::sends_to_srq ? allowances.drains_on_srq : allowances.drains;
}

bool Connection::may_time_out() const {
  return can_drain() && (stage_.may_hang || (traffic_ == Traffic::sends_to_srq &&
                                             !stage_.adapter.confirms_srq_drains()));
}

std::chrono::nanoseconds Connection::retire_limit() const {
  if (may_time_out()) return short_retire_limit;
  return no_retire_limit;
}

void Connection::retire(bool through_send_queue, const Action& then) {
  CheckedQueue& owner = through_send_queue ? sends_.queue : receives_.queue;
  const auto done = [this, stage = shared_stage_.lock(), &owner, then](std::error_code error) {
    owner.run_alone([&] {
      on_retired(error, owner);
      then();
    });
    stage->fulfil();
  };
  end_through(Recall::retirement, owner, then,
              [&] { return owner.ref().retire(qp_.get(), done, retire_limit()); });
}

void Connection::release(bool through_send_queue, const Action& then) {
  CheckedQueue& owner = through_send_queue ? sends_.queue : receives_.queue;
  const auto destroy = [this, stage = shared_stage_.lock(), &owner](ibv_qp* qp) {
    owner.run_alone([&] {
      if (qp != qp_.get()) violation(Count::other_violations, "told to destroy the wrong QP");
      qp_.reset();
    });
  };
  const auto released = [this, stage = shared_stage_.lock(), &owner, then] {
    const Action finish = [&] {
      on_released(owner);
      then();
    };
    // An owner that is destroyed may hand the callback to the other queue, and nothing tells which
    // of the two it runs on.
    if (owner.history.discarding && &other_than(owner) != &owner) {
      finish();
    } else {
      owner.run_alone(finish);
    }
    stage->fulfil();
  };
  end_through(Recall::release, owner, then,
              [&] { return owner.ref().release(qp_.get(), destroy, released, retire_limit()); });
}

void Connection::end_through(Recall recall, CheckedQueue& owner, const Action& then,
                             const std::function<std::error_code()>& call) {
  if (!stop()) return;
  CheckedQueue& other = other_than(owner);
  const auto on_host_core = [&](const CheckedQueue& queue) {
    return stage_.runtime.cores()[queue.ref().core()].host_driven();
  };
  if (on_host_core(owner) && !on_host_core(other)) other.history.retired_from_host_core = true;
  stage_.expect();  // This call goes on after its callback may have run.
  stage_.tally.add_recall(recall, whereabouts());
  if (const std::error_code refusal = call()) {
    if (!owner.history.closing) {
      violation(Count::other_violations, "an open queue refused to end it: " + refusal.message());
    }
    destroy_qp();
    let_queues_close();
    then();
    stage_.fulfil();
  } else if (!sends_.queue.history.closing && !receives_.queue.history.closing) {
    retired_while_open_ = true;
    let_queues_close();
  }
  stage_.fulfil();
}

void Connection::on_retired(std::error_code error, CheckedQueue& owner) {
  if (!error) {
    const std::lock_guard lock(mutex_);
    released_at_ = ++stage_.clock;
    confirmed_ = true;
    stage_.tally.add(Count::retired);
  } else if (!may_fail_to_retire(error.value())) {
    violation(Count::uncontained, "retire failed: " + error.message());
  }
  destroy_qp();
  if (error && !owner.fence([] {})) {
    violation(Count::other_violations, "fence was refused in the callback of retire");
  }
}

void Connection::on_released(const CheckedQueue& owner) {
  const std::lock_guard lock(mutex_);
  if (qp_) violation(Count::unsafe_releases, "it was released before it was destroyed");
  released_at_ = ++stage_.clock;
  released_through_ = &owner;
  stage_.tally.add(Count::released);
  destroy_qp();
}

/// A wait object that was already closing keeps its entries, and nobody need ever take them.
bool Connection::may_deliver_after_release(const CheckedQueue& queue) const {
  return released_through_ != nullptr && released_through_ != &queue && !queue.has_handler() &&
         queue.history.closing && !retired_while_open_;
}

bool Connection::may_fail_to_retire(int error) const {
  const CheckedQueue::History& first = sends_.queue.history;
  const CheckedQueue::History& second = receives_.queue.history;
  if (error == ETIMEDOUT) return may_time_out();
  if (error == EOPNOTSUPP) {
    return !can_drain() || (traffic_ == Traffic::sends_to_srq &&
                            !stage_.adapter.allowances().always_ends_srq_drains);
  }
  if (error == EOVERFLOW) {
    return sends_.queue.errors.may_overrun || receives_.queue.errors.may_overrun;
  }
  if (error == ECANCELED) {
    return first.discarding || second.discarding ||
           (!retired_while_open_ && (first.closing || second.closing));
  }
  return stage_.unsound();
}

/// Whether all that the QP posted must have completed.
bool Connection::drained() const {
  if (released_at_ == UINT64_MAX) return false;
  // cqrt cannot know of an overrun while the host holds its event.
  if (confirmed_) return stage_.adapter.forwarder() == nullptr || !may_fail_to_retire(EOVERFLOW);
  return std::ranges::none_of(std::array{ETIMEDOUT, EOPNOTSUPP, EOVERFLOW, ECANCELED, EIO},
                              [this](int error) { return may_fail_to_retire(error); });
}

/// How many of the first requests of a work queue the host was promised.
std::uint32_t Connection::must_complete(const WorkQueue& side) const {
  const bool is_send = &side == &sends_;
  if (drained()) {
    if (is_send || traffic_ != Traffic::sends_to_srq) return side.ledger.posted();
    return std::max(side.ledger.reached(), sends_.ledger.succeeded());  // An SRQ is not flushed.
  }
  if (side.queue.history.discarding || side.queue.errors.may_overrun) return 0;
  if (is_send && completes_as_it_posts() && stopped_before_close_) return side.ledger.posted();
  return side.ledger.reached();  // No gaps, at least.
}

void Connection::finish() {
  const std::lock_guard lock(mutex_);
  for (const WorkQueue* const side : {&sends_, &receives_}) {
    const std::uint32_t promised = must_complete(*side);
    if (const std::uint32_t lost = side->ledger.missing(promised); lost != 0) {
      violation(Count::lost,
                std::to_string(lost) + " of " + std::to_string(promised) +
                    (side == &sends_ ? " sends" : " receives") + " never came to " +
                    side->queue.description(),
                lost);
    }
  }
}

}  // namespace cqrt::soak

#include "runtime/retire/retirement.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::detail {
namespace {

constexpr Duration shortest_tick = std::chrono::microseconds(250);
constexpr Duration longest_tick = std::chrono::milliseconds(64);
constexpr Duration brief_wait = std::chrono::milliseconds(100);

bool is_discarding(const QueueState& queue) { return queue.consumer.discarding(); }
bool is_paused(const QueueState& queue) { return queue.counters.pauses.now(); }
bool is_lent(const QueueState& queue) { return queue.counters.loans.now(); }
bool has_overrun(const QueueState& queue) { return queue.faults.has(Fault::overrun); }
bool fails_to_poll(const QueueState& queue) { return queue.faults.has(Fault::polling); }

}  // namespace

Retirement::Retirement(Retirements& all, RetireRequest request)
    : all_(all),
      request_(std::move(request)),
      releasing_(!request_.done),
      drain_(all, request_.qp, [this] { advance(); }),
      time_left_(request_.limit) {
  queues_.reserve(2);
}

int Retirement::hold_queues(const std::shared_ptr<QueueState>& owner) noexcept {
  if (!owner->lifecycle.try_hold(Hold::retire)) return ECANCELED;
  const ibv_qp& qp = *request_.qp;
  ibv_cq* const cq = owner->cq.handle();
  if (qp.send_cq != cq && qp.recv_cq != cq) {
    owner->release(Hold::retire);
    return EINVAL;
  }
  qp_num_ = qp.qp_num;
  events_ = owner->cq.device().events();
  queues_.push_back({.queue = owner, .held = true});

  // The QP is moved to the error state even if its other CQ cannot be watched.
  ibv_cq* const other_cq = qp.send_cq == cq ? qp.recv_cq : qp.send_cq;
  if (const auto found = other_cq != cq ? events_->find_listener(other_cq) : nullptr) {
    const auto other = std::static_pointer_cast<QueueState>(found);
    const bool held = other->lifecycle.try_hold(Hold::retire);
    if (held || releasing_) queues_.push_back({.queue = other, .held = held});
  }
  for (const QpQueue& each : queues_) {
    if (each.held) each.queue->retain_waiters();
  }
  return 0;
}

void Retirement::send_off() noexcept {
  self_while_mailed_ = shared_from_this();
  all_.reactor().mailbox().send(*this);  // The thread outlives every open queue.
}

void Retirement::deliver() noexcept {
  const std::shared_ptr<Retirement> self = std::move(self_while_mailed_);
  error_ = drain_.begin(queues_.front().queue->cq.device(), held_queue_of(request_.qp->send_cq),
                        held_queue_of(request_.qp->recv_cq));
  provider_cannot_confirm_ = error_ == EOPNOTSUPP;
  began_ = last_tick_ = Clock::now();
  schedule_tick();

  // A handler that is running now may not know that it must stop posting. What it posts must be
  // ahead of the markers, and the QP must outlive it.
  for (QpQueue& each : queues_) {
    // Recalls it, so that no handler can keep the markers from being polled. The hold keeps it
    // home.
    each.queue->notify_core();
    each.handlers_passed = each.queue->consumer.waiters() != nullptr;
    if (each.handlers_passed) continue;
    each.queue->post(back_here([this, &each] {
      each.handlers_passed = true;
      last_tick_ = Clock::now();
      advance();
    }));
  }
  advance();
}

void Retirement::advance() {
  if (stage_ == Stage::draining) advance_drain();
  if (stage_ == Stage::settling && settled()) releasing_ ? destroy_qp() : conclude();
  if (stage_ == Stage::clearing && std::ranges::all_of(queues_, &QpQueue::cleared)) conclude();
}

void Retirement::advance_drain() {
  // Completions are being dropped, and a destructor may be waiting.
  if (any_held(is_discarding)) return end_drain(ECANCELED);
  // No fence passes while polls fail.
  if (time_left_ <= Duration::zero() && any_held(fails_to_poll)) return end_drain(EIO);
  if (handlers_awaited() || fences_pending_ != 0) return;
  // A release fences even so, since the destroy may take the QP's entries out of the CQ.
  if (provider_cannot_confirm_ && !releasing_) return end_drain(error_);

  if (error_ == 0) error_ = lasting_fault();
  if (error_ == 0) error_ = drain_.pursue();
  // A release is safe without the confirmation, so it need not spend the whole limit.
  if (releasing_ && drain_.may_wait_in_vain()) time_left_ = std::min(time_left_, brief_wait);
  if (error_ != 0 || drain_.confirmed() || time_left_ <= Duration::zero()) fence_queues();
}

void Retirement::fence_queues() {
  for (const QpQueue& each : queues_) {
    if (!each.held) continue;
    ++fences_pending_;
    fence_for_cqrt(*each.queue, back_here([this, confirmed = drain_.confirmed()] {
      if (--fences_pending_ != 0 || stage_ != Stage::draining) return;
      judge(confirmed);
      advance();
    }));
  }
}

void Retirement::judge(bool confirmed_before_fences) {
  // An overrun that lost one of the QP's completions may not have been read yet.
  events_->read_pending();
  if (any_held(is_discarding)) return end_drain(ECANCELED);
  if (lasting_fault() != 0 || error_ != 0) return end_drain(error_);
  if (any_held(fails_to_poll)) return end_drain(EIO);
  if (confirmed_before_fences) return end_drain(0);
  // The time ran out, but perhaps only because a handler kept the core from polling.
  drain_.look_for_last_wqe_event();
  if (drain_.confirmed()) return fence_queues();
  end_drain(ETIMEDOUT);
}

void Retirement::end_drain(int verdict) {
  const int fault = verdict == ECANCELED ? 0 : lasting_fault();
  error_ = fault != 0 ? fault : verdict;
  drain_.give_up();
  events_due_ = events_->sent_to_host();
  stage_ = Stage::settling;
  // After a confirmed drain, the destroy finds no entry to take out.
  if (!releasing_ || error_ == 0) return;
  for (QpQueue& each : queues_) {
    each.lock_polls(back_here([this, &each] {
      each.lock_seen = true;
      advance();
    }));
  }
}

bool Retirement::settled() const {
  // With the verdict, the host may free what `on_event` needs for this QP.
  if (events_->worth_awaiting(events_due_, /*even_if_stuck=*/time_left_ > Duration::zero())) {
    return false;
  }
  return !releasing_ || (std::ranges::all_of(queues_, &QpQueue::earlier_handlers_returned) &&
                         std::ranges::all_of(queues_, &QpQueue::polls_are_locked));
}

void Retirement::destroy_qp() {
  stage_ = Stage::destroying;
  // Two callbacks, so that the release goes on even if the host's throws.
  QueueState& owner = *queues_.front().queue;
  owner.post([destroy = std::move(request_.destroy_qp), qp = request_.qp] { destroy(qp); });
  if (error_ == 0) return conclude();
  owner.post(back_here([this] { begin_clearing(); }));
}

void Retirement::begin_clearing() {
  stage_ = Stage::clearing;
  for (QpQueue& each : queues_) {
    each.unlock_polls();
    fence_for_cqrt(*each.queue, back_here([this, &each] {
      each.fenced_after_destroy = true;
      advance();
    }));
  }
  advance();
}

void Retirement::conclude() {
  for (const QpQueue& each : queues_) {
    if (each.held) each.queue->release_waiters();
  }
  stage_ = Stage::concluded;

  // Two callbacks, so that the holds are released even if the host's throws.
  QueueState& caller = *std::ranges::find(queues_, true, &QpQueue::held)->queue;
  if (!releasing_) {
    caller.post([done = std::exchange(request_.done, nullptr), error = error_] {
      done(error == 0 ? std::error_code() : errno_code(error));
    });
  } else if (request_.released) {
    caller.post(std::exchange(request_.released, nullptr));
  }
  caller.post(back_here([this] {
    all_.reactor().timers().cancel(timer_);
    for (QpQueue& each : queues_) let_go(each);
  }));
}

void Retirement::schedule_tick() {
  tick_length_ = std::clamp(tick_length_ * 2, shortest_tick, longest_tick);
  const bool limit_matters = stage_ == Stage::draining && time_left_ > Duration::zero();
  timer_ = all_.reactor().timers().after(
      limit_matters ? std::clamp(time_left_, shortest_tick, tick_length_) : tick_length_,
      [self = shared_from_this()] { self->tick(); });
}

void Retirement::tick() {
  const Time now = Clock::now();
  const Duration passed = now - std::exchange(last_tick_, now);
  // The limit is for the device, whether it holds up this QP's markers or those that fill the room.
  const bool held_up_by_host = any_held(is_paused) || any_held(is_lent) || handlers_awaited();
  if (time_left_ > Duration::zero() && (!held_up_by_host || any_held(fails_to_poll))) {
    time_left_ -= passed;
  }
  schedule_tick();
  advance();
  warn_if_held_up(now);
  let_destroyed_queue_go();
}

void Retirement::warn_if_held_up(Time now) {
  const Duration limit = all_.stall_limit;
  if (stage_ == Stage::concluded || limit == Duration::zero() ||
      now - began_ < std::max(warn_after_, limit)) {
    return;
  }
  for (const QpQueue& each : queues_) {
    const bool undrained = each.has_undrained_entries();
    if (!undrained && !each.paused_by_leases()) continue;
    warn_after_ = 2 * (now - began_);
    return all_.warn(each.queue->label() + ": QP " + std::to_string(qp_num_) +
                     " has been retiring for " + in_milliseconds(now - began_) + ", and waits " +
                     (undrained ? "for the completions of this wait object to be taken; keep "
                                  "calling wait"
                                : "while leases pause this queue; drop them"));
  }
}

/// A Queue's destructor must not wait for what the QP's other queue needs of the host: the very
/// same thread may be the one to do it. If the destroyed queue was to get `released`, the other
/// gets it.
void Retirement::let_destroyed_queue_go() {
  if (queues_.size() < 2 || stage_ == Stage::draining) return;
  const bool clearing = stage_ == Stage::clearing;
  for (std::size_t index = clearing ? 0 : 1; index < 2; ++index) {
    QpQueue& own = queues_[index];
    const QpQueue& other = queues_[1 - index];
    if (!own.held || !own.queue->lifecycle.orphaned() || own.host_driven()) continue;
    const bool fence_needs_host =
        clearing && other.held && !other.cleared() &&
        (other.has_undrained_entries() || other.paused_by_leases() || fails_to_poll(*other.queue));
    if (!fence_needs_host && !other.host_driven()) continue;
    if (other.held) return let_go(own);
    if (!clearing || !own.cleared()) continue;
    other.post_when_silent(std::exchange(request_.released, nullptr));
    return conclude();
  }
}

void Retirement::let_go(QpQueue& queue) const {
  if (!std::exchange(queue.held, false)) return;
  if (stage_ != Stage::concluded) queue.queue->release_waiters();
  queue.queue->release(Hold::retire);
}

bool Retirement::handlers_awaited() const {
  return std::ranges::any_of(
      queues_, [](const QpQueue& each) { return each.held && !each.handlers_passed; });
}

std::function<void()> Retirement::back_here(std::function<void()> step) {
  return [self = shared_from_this(), step = std::move(step)] {
    self->all_.reactor().mailbox().post([self, step] { step(); });
  };
}

QueueState* Retirement::held_queue_of(const ibv_cq* cq) const {
  for (const QpQueue& each : queues_) {
    if (each.held && each.queue->cq.handle() == cq) return each.queue.get();
  }
  return nullptr;
}

int Retirement::lasting_fault() const {
  if (events_->dead()) return ENODEV;
  return any_held(has_overrun) ? EOVERFLOW : 0;
}

bool Retirement::any_held(bool (*test)(const QueueState&)) const {
  return std::ranges::any_of(
      queues_, [test](const QpQueue& each) { return each.held && test(*each.queue); });
}

}  // namespace cqrt::detail

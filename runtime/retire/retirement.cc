#include "runtime/retire/retirement.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::detail {
namespace {

constexpr Duration shortest_tick = std::chrono::microseconds(250);
constexpr Duration longest_tick = std::chrono::milliseconds(64);

bool is_discarding(const QueueState& queue) { return queue.consumer.discarding(); }
bool is_paused(const QueueState& queue) { return queue.counters.paused.get() != 0; }
bool is_host_driven(const QueueState& queue) { return queue.home().host_driven(); }
bool has_overrun(const QueueState& queue) { return queue.faults.has(Fault::overrun); }
bool fails_to_poll(const QueueState& queue) { return queue.faults.has(Fault::polling); }

bool has_undrained_entries(const QueueState& queue) {
  return queue.consumer.waiters() != nullptr &&
         queue.consumer.handled() < queue.counters.batches.get();
}

/// No handler of it runs again. On a host's core that is so before any further turn, which the
/// thread that destroyed the Queue may never take.
bool is_silent(const QueueState& queue) {
  return queue.lifecycle.step() > CloseStep::handlers ||
         (is_host_driven(queue) && queue.lifecycle.orphaned() && is_discarding(queue));
}

}  // namespace

bool fence_for_cqrt(QueueState& queue, std::function<void()> callback) {
  // A wait object has no handler to wait for, and its pool's workers may be the waiters.
  return queue.fence(std::move(callback), /*on_core=*/queue.consumer.waiters() != nullptr);
}

Retirement::Retirement(Retirements& all, RetireRequest request)
    : all_(all),
      request_(std::move(request)),
      drain_(all, request_.qp, [this] { advance(); }),
      time_left_(request_.limit),
      warn_after_(all.stall_limit > Duration::zero() ? all.stall_limit : Duration::max()) {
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
  queues_.push_back(owner);

  // The QP is moved to the error state even if its other CQ cannot be watched.
  if (ibv_cq* const other_cq = qp.send_cq == cq ? qp.recv_cq : qp.send_cq; other_cq != cq) {
    unheld_ = std::static_pointer_cast<QueueState>(events().find_listener(other_cq));
    if (unheld_ && unheld_->lifecycle.try_hold(Hold::retire)) queues_.push_back(std::move(unheld_));
  }
  for (const auto& queue : queues_) queue->retain_waiters();
  return 0;
}

void Retirement::send_off() noexcept {
  self_while_mailed_ = shared_from_this();
  all_.reactor().mailbox().send(*this);  // The thread outlives every open queue.
}

void Retirement::deliver() noexcept {
  const std::shared_ptr<Retirement> self = std::move(self_while_mailed_);
  error_ = drain_.begin(queues_.front()->cq.device(), queue_of(request_.qp->send_cq),
                        queue_of(request_.qp->recv_cq));
  began_ = last_tick_ = Clock::now();
  schedule_tick();
  if (error_ == EOPNOTSUPP && !releasing()) return end_drain(error_);

  // A handler that is running now may not know that it must stop posting, and what it posts must
  // be ahead of the markers.
  for (const auto& queue : queues_) {
    if (queue->consumer.waiters() != nullptr) continue;
    ++handlers_pending_;
    queue->post(back_here([this] {
      --handlers_pending_;
      last_tick_ = Clock::now();
      advance();
    }));
  }
  advance();
}

void Retirement::advance() {
  if (stage_ == Stage::draining) return advance_drain();
  if (stage_ == Stage::judging) return judge();
  if (stage_ == Stage::clearing && fences_pending_ == 0 && (!unheld_ || is_silent(*unheld_))) {
    conclude(0);
  }
}

void Retirement::advance_drain() {
  // A release must not destroy the QP under a handler, but a host's core may take no more turns.
  const bool may_end = !releasing() || handlers_pending_ == 0 || any_queue(is_host_driven);
  // Completions are being dropped, and a destructor may be waiting.
  if (may_end && any_queue(is_discarding)) return end_drain(ECANCELED);
  // No fence passes while polls fail.
  if (may_end && time_left_ <= Duration::zero() && any_queue(fails_to_poll)) return end_drain(EIO);
  if (handlers_pending_ != 0 || fences_pending_ != 0) return;

  if (error_ == 0) error_ = lasting_fault();
  if (error_ == 0) error_ = drain_.pursue();
  if (error_ != 0 || drain_.confirmed() || time_left_ <= Duration::zero()) fence_queues();
}

void Retirement::fence_queues() {
  stage_ = Stage::draining;
  fences_pending_ = queues_.size();
  for (const auto& queue : queues_) {
    fence_for_cqrt(*queue,
                   back_here([this, confirmed = drain_.confirmed()] { on_fenced(confirmed); }));
  }
}

void Retirement::on_fenced(bool confirmed_before) {
  if (--fences_pending_ == 0 && stage_ == Stage::draining) {
    // An overrun that lost one of the QP's completions may not have been read yet.
    events().read_pending();
    events_due_ = events().sent_to_host();
    fenced_after_confirmation_ = confirmed_before;
    stage_ = Stage::judging;
  }
  if (stage_ != Stage::draining) advance();
}

void Retirement::judge() {
  // The host may free what `on_event` needs for this QP as soon as it has the verdict.
  if (time_left_ > Duration::zero() && events().host_soon_hears(events_due_)) return;
  if (any_queue(is_discarding)) return end_drain(ECANCELED);
  if (lasting_fault() != 0 || error_ != 0) return end_drain(error_);
  if (any_queue(fails_to_poll)) return end_drain(EIO);
  if (fenced_after_confirmation_) return end_drain(0);
  // The time ran out, but perhaps only because a handler kept the core from polling.
  drain_.look_for_last_wqe_event();
  if (drain_.confirmed()) return fence_queues();
  end_drain(ETIMEDOUT);
}

void Retirement::end_drain(int error) {
  if (const int fault = lasting_fault(); fault != 0 && error != ECANCELED) error = fault;
  drain_.give_up();
  if (!releasing()) return conclude(error);

  stage_ = Stage::destroying;
  // Two callbacks, so that the release goes on even if the host's throws.
  QueueState& owner = *queues_.front();
  owner.post([destroy = std::move(request_.destroy_qp), qp = request_.qp] { destroy(qp); });
  if (error == 0) return conclude(0);
  owner.post(back_here([this] { begin_clearing(); }));
}

void Retirement::begin_clearing() {
  stage_ = Stage::clearing;
  const auto fence = [this](QueueState& queue) {
    if (is_silent(queue) || !fence_for_cqrt(queue, back_here([this] { on_fenced(false); }))) {
      return false;
    }
    ++fences_pending_;
    return true;
  };
  for (const auto& queue : queues_) fence(*queue);
  // A closing queue refuses a fence only if it waits for no retirement, so not for this one.
  if (unheld_ && fence(*unheld_)) unheld_.reset();
  advance();
}

void Retirement::conclude(int error) {
  stage_ = Stage::concluded;
  for (const auto& queue : queues_) queue->release_waiters();

  // Two callbacks, so that the holds are released even if the host's throws.
  QueueState& owner = *queues_.front();
  if (releasing()) {
    owner.post(std::move(request_.released));
  } else {
    owner.post([done = std::exchange(request_.done, nullptr), error] {
      done(error == 0 ? std::error_code() : errno_code(error));
    });
  }
  owner.post(back_here([this] {
    all_.reactor().timers().cancel(timer_);
    while (!queues_.empty()) let_go(queues_.size() - 1);
  }));
}

void Retirement::schedule_tick() {
  tick_length_ = std::clamp(tick_length_ * 2, shortest_tick, longest_tick);
  const bool limit_is_near = stage_ == Stage::draining && time_left_ > Duration::zero();
  timer_ = all_.reactor().timers().after(
      limit_is_near ? std::clamp(time_left_, shortest_tick, tick_length_) : tick_length_,
      [self = shared_from_this()] { self->tick(); });
}

void Retirement::tick() {
  const Time now = Clock::now();
  const Duration passed = now - std::exchange(last_tick_, now);
  // The limit is for the device, whether it holds up this QP's markers or those that fill the room.
  const bool held_up_by_host = any_queue(is_paused) || handlers_pending_ != 0;
  if (time_left_ > Duration::zero() && (!held_up_by_host || any_queue(fails_to_poll))) {
    time_left_ -= passed;
  }
  schedule_tick();
  warn_if_held_up(now);
  let_destroyed_queue_go();
  advance();
}

void Retirement::warn_if_held_up(Time now) {
  if (stage_ == Stage::concluded || now - began_ < warn_after_) return;
  for (const auto& queue : queues_) {
    const bool undrained = has_undrained_entries(*queue);
    if (!undrained && !(is_paused(*queue) && queue->consumer.leases.full())) continue;
    warn_after_ = 2 * (now - began_);
    return all_.warn(queue->label() + ": QP " + std::to_string(qp_num_) +
                     " has been retiring for " + in_milliseconds(now - began_) + ", and waits " +
                     (undrained ? "for the completions of this wait object to be taken; keep "
                                  "calling wait"
                                : "while leases pause this queue; drop them"));
  }
}

/// A Queue's destructor must not wait for a turn of the other queue's core if the host drives that:
/// the turn may be the very same thread's to take. If the destroyed queue was to get `released`,
/// the other gets it instead.
void Retirement::let_destroyed_queue_go() {
  if (queues_.size() < 2 || stage_ == Stage::draining || stage_ == Stage::judging) return;
  for (std::size_t index = stage_ == Stage::clearing ? 0 : 1; index < 2; ++index) {
    const std::shared_ptr<QueueState> queue = queues_[index];
    if (queue->lifecycle.orphaned() && !is_host_driven(*queue) &&
        is_host_driven(*queues_[1 - index])) {
      if (stage_ != Stage::concluded) queue->release_waiters();
      unheld_ = queue;
      return let_go(index);
    }
  }
}

void Retirement::let_go(std::size_t index) {
  queues_[index]->release(Hold::retire);
  queues_.erase(queues_.begin() + static_cast<std::ptrdiff_t>(index));
}

std::function<void()> Retirement::back_here(std::function<void()> step) {
  return [self = shared_from_this(), step = std::move(step)] {
    self->all_.reactor().mailbox().post([self, step] { step(); });
  };
}

QueueState* Retirement::queue_of(const ibv_cq* cq) const {
  const auto found =
      std::ranges::find(queues_, cq, [](const auto& queue) { return queue->cq.handle(); });
  return found == queues_.end() ? nullptr : found->get();
}

int Retirement::lasting_fault() const {
  if (events().dead()) return ENODEV;
  return any_queue(has_overrun) ? EOVERFLOW : 0;
}

bool Retirement::any_queue(bool (*test)(const QueueState&)) const {
  return std::ranges::any_of(queues_, [test](const auto& queue) { return test(*queue); });
}

}  // namespace cqrt::detail

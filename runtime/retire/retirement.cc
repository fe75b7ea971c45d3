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
bool has_overrun(const QueueState& queue) { return queue.faults.has(Fault::overrun); }
bool fails_to_poll(const QueueState& queue) { return queue.faults.has(Fault::polling); }

}  // namespace

Retirement::Retirement(Retirements& all, std::shared_ptr<QueueState> owner,
                       std::shared_ptr<QueueState> other, ibv_qp* qp,
                       std::function<void(std::error_code)> done, Duration limit)
    : all_(all), queues_{std::move(owner)}, qp_(qp), done_(std::move(done)), time_left_(limit) {
  if (other) queues_.push_back(std::move(other));
  for (const auto& queue : queues_) queue->retain_waiters();
}

void Retirement::start() {
  error_ = begin_drain();
  last_tick_ = Clock::now();
  schedule_tick();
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

int Retirement::begin_drain() {
  DeviceState& device = queues_.front()->cq.device();
  LastWqeRecords& last_wqe = device.events()->last_wqe;
  const bool reached_before = qp_->srq != nullptr && last_wqe.reached(qp_);
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  if (const int error = device.verbs().query_qp(qp_, state, sizes); error != 0) {
    move_to_error();
    return error;
  }
  // The QP has been reset and used again since.
  if (reached_before && state != IBV_QPS_ERR) last_wqe.forget(qp_);

  // Some drivers leave the state or the sizes zero. Only a QP that is really in RESET, which is
  // zero, refuses the error state; and a real QP has room for something.
  const int refusal = move_to_error();
  const bool in_reset = state == IBV_QPS_RESET && refusal == EINVAL;
  if (refusal != 0 && !in_reset) return refusal;
  const bool sizes_known = sizes.max_send_wr != 0 || sizes.max_recv_wr != 0;

  // In RESET nothing is outstanding, and in INIT only receives of the QP's own can be.
  const bool was_connected = !in_reset && state != IBV_QPS_INIT;
  if (!was_connected || qp_->send_cq == nullptr || (sizes_known && sizes.max_send_wr == 0)) {
    send_.needs = Side::Needs::nothing;
  }
  if (qp_->srq != nullptr) {
    receive_.needs = was_connected ? Side::Needs::last_wqe_event : Side::Needs::nothing;
  } else if (in_reset || qp_->recv_cq == nullptr || (sizes_known && sizes.max_recv_wr == 0)) {
    receive_.needs = Side::Needs::nothing;
  }

  send_.queue = queue_of(qp_->send_cq);
  receive_.queue = queue_of(qp_->recv_cq);
  const bool unwatched = (qp_->send_cq != nullptr && send_.queue == nullptr) ||
                         (qp_->recv_cq != nullptr && receive_.queue == nullptr);
  return unwatched ? ECANCELED : 0;
}

int Retirement::move_to_error() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  return queues_.front()->cq.device().verbs().modify_qp(qp_, attributes, IBV_QP_STATE);
}

void Retirement::advance() {
  if (finished_) return;
  // Completions are being dropped, and a destructor may be waiting.
  if (any_queue(is_discarding)) return finish(ECANCELED);
  // No fence passes while polls fail.
  if (time_left_ <= Duration::zero() && any_queue(fails_to_poll)) return finish(EIO);
  if (handlers_pending_ != 0 || fences_pending_ != 0) return;

  if (error_ == 0) error_ = lasting_fault();
  if (error_ == 0) pursue(send_);
  if (error_ == 0) pursue(receive_);
  if (error_ != 0 || confirmed() || time_left_ <= Duration::zero()) fence_queues();
}

void Retirement::pursue(Side& side) {
  if (side.needs == Side::Needs::last_wqe_event &&
      side.queue->cq.device().events()->last_wqe.reached(qp_)) {
    side.needs = Side::Needs::nothing;
  }
  if (side.needs != Side::Needs::marker_post) return;

  const auto wr_id = all_.reserve_marker(*side.queue, shared_from_this(), side.waiting_for_room);
  if (!wr_id) return;
  side.queue->markers_in_flight.fetch_add(1);
  if (const int error = side.post_marker(qp_, *wr_id); error != 0) {
    side.queue->markers_in_flight.fetch_sub(1);
    all_.release_marker(*wr_id);
    if (error != ENOMEM) error_ = error;  // A full work queue empties as its flushes are polled.
    return;
  }
  side.needs = Side::Needs::marker_return;
  side.wr_id = *wr_id;
  // Soft-RoCE flushes a receive that was posted in the error state only on another modify.
  if (&side == &receive_) move_to_error();
}

void Retirement::on_marker(std::uint64_t wr_id) {
  for (Side* const side : {&send_, &receive_}) {
    if (side->needs == Side::Needs::marker_return && side->wr_id == wr_id) {
      side->needs = Side::Needs::nothing;
    }
  }
  advance();
}

void Retirement::schedule_tick() {
  tick_length_ = std::clamp(tick_length_ * 2, shortest_tick, longest_tick);
  timer_ =
      all_.reactor().timers().after(tick_length_, [self = shared_from_this()] { self->tick(); });
}

void Retirement::tick() {
  schedule_tick();
  if (finished_) {
    // The other queue's destructor must not wait for a host's core to run the callback: that turn
    // may be the very same thread's to take.
    if (queues_.size() > 1 && queues_.front()->home().host_driven() &&
        queues_.back()->lifecycle.orphaned() && !queues_.back()->home().host_driven()) {
      release_last_queue();
    }
    return;
  }
  const Time now = Clock::now();
  const Duration passed = now - std::exchange(last_tick_, now);
  // The limit is for the device. Those that hold the room for markers have limits of their own.
  const bool held_up = any_queue(is_paused) || handlers_pending_ != 0 || send_.waiting_for_room ||
                       receive_.waiting_for_room;
  if (time_left_ > Duration::zero() && (!held_up || any_queue(fails_to_poll))) time_left_ -= passed;
  advance();
}

bool Retirement::confirmed() const {
  return send_.needs == Side::Needs::nothing && receive_.needs == Side::Needs::nothing;
}

int Retirement::lasting_fault() const {
  if (queues_.front()->cq.device().events()->dead()) return ENODEV;
  return any_queue(has_overrun) ? EOVERFLOW : 0;
}

bool Retirement::any_queue(bool (*test)(const QueueState&)) const {
  return std::ranges::any_of(queues_, [test](const auto& queue) { return test(*queue); });
}

void Retirement::fence_queues() {
  fences_pending_ = queues_.size();
  for (const auto& queue : queues_) {
    fence(*queue, [this, confirmed_before = confirmed()] { on_fenced(confirmed_before); });
  }
}

void Retirement::fence(QueueState& queue, std::function<void()> step) {
  // A wait object has no handler to wait for, and its pool's workers may be the waiters.
  queue.fence(back_here(std::move(step)), /*on_core=*/queue.consumer.waiters() != nullptr);
}

void Retirement::on_fenced(bool confirmed_before) {
  if (--fences_pending_ != 0 || finished_) return;
  // An overrun that lost one of the QP's completions may not have been read yet.
  queues_.front()->cq.device().events()->read_pending();
  if (any_queue(is_discarding)) return finish(ECANCELED);
  if (const int fault = lasting_fault(); fault != 0) return finish(fault);
  if (error_ != 0) return finish(error_);
  if (any_queue(fails_to_poll)) return finish(EIO);
  if (confirmed_before) return finish(0);
  // The time ran out, but perhaps only because a handler kept the core from polling.
  if (receive_.needs == Side::Needs::last_wqe_event) pursue(receive_);
  if (confirmed()) return fence_queues();
  finish(ETIMEDOUT);
}

void Retirement::finish(int error) {
  finished_ = true;
  for (Side* const side : {&send_, &receive_}) {
    if (side->needs != Side::Needs::marker_return) continue;
    // The marker may be in the CQ, where it takes up room until it is polled.
    fence(*side->queue, [this, wr_id = side->wr_id] { all_.release_marker(wr_id); });
  }
  QueueState& owner = *queues_.front();
  if (qp_->srq != nullptr) owner.cq.device().events()->last_wqe.forget(qp_);
  for (const auto& queue : queues_) queue->release_waiters();

  // Two callbacks, so that the holds are released even if the host's throws.
  owner.post([done = std::exchange(done_, nullptr), error] {
    done(error == 0 ? std::error_code() : errno_code(error));
  });
  owner.post(back_here([this] {
    all_.reactor().timers().cancel(timer_);
    while (!queues_.empty()) release_last_queue();
  }));
}

void Retirement::release_last_queue() {
  queues_.back()->release(Hold::retire);
  queues_.pop_back();
}

}  // namespace cqrt::detail

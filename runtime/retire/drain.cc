#include "runtime/retire/drain.h"

#include <cerrno>

namespace cqrt::detail {

int Drain::begin(DeviceState& device, QueueState* send_queue, QueueState* receive_queue) {
  device_ = &device;
  send_.queue = send_queue;
  receive_.queue = receive_queue;
  // Such providers also give too little of a QP's state to tell that nothing is outstanding.
  if (!device.provider().returns_send_markers) {
    move_to_error();
    return EOPNOTSUPP;
  }
  if (const int error = find_needs(); error != 0) return error;
  look_for_last_wqe_event();
  if (!provider_can_confirm()) return EOPNOTSUPP;
  const bool unwatched = (qp_->send_cq != nullptr && send_queue == nullptr) ||
                         (qp_->recv_cq != nullptr && receive_queue == nullptr);
  return unwatched ? ECANCELED : 0;
}

int Drain::find_needs() {
  LastWqeRecords& last_wqe = device_->events()->last_wqe;
  const bool reached_before = qp_->srq != nullptr && last_wqe.reached(qp_);
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  if (const int error = device_->verbs().query_qp(qp_, state, sizes); error != 0) {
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
  return 0;
}

bool Drain::provider_can_confirm() const {
  const Provider& provider = device_->provider();
  if (receive_.needs == Side::Needs::marker_post) return provider.returns_receive_markers;
  return receive_.needs == Side::Needs::nothing || provider.raises_last_wqe_event;
}

int Drain::move_to_error() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  return device_->verbs().modify_qp(qp_, attributes, IBV_QP_STATE);
}

int Drain::pursue() {
  look_for_last_wqe_event();
  for (Side* const side : {&send_, &receive_}) {
    if (const int error = post_marker(*side); error != 0) return error;
    if (side->needs != Side::Needs::nothing && device_->provider().polling_flushes) {
      side->queue->notify_core();
    }
  }
  return 0;
}

void Drain::look_for_last_wqe_event() {
  if (receive_.needs == Side::Needs::last_wqe_event && device_->events()->last_wqe.reached(qp_)) {
    receive_.needs = Side::Needs::nothing;
  }
}

int Drain::post_marker(Side& side) {
  if (side.needs != Side::Needs::marker_post) return 0;
  const auto wr_id = all_.reserve_marker(*side.queue, *this, side.place);
  if (!wr_id) return 0;
  if (const int error = side.post_marker(qp_, *wr_id); error != 0) {
    all_.release_marker(*wr_id);
    return error == ENOMEM ? 0 : error;  // A full work queue empties as its flushes are polled.
  }
  side.needs = Side::Needs::marker_return;
  side.wr_id = *wr_id;
  // Soft-RoCE flushes a receive that was posted in the error state only on another modify.
  if (&side == &receive_) move_to_error();
  return 0;
}

void Drain::on_marker(std::uint64_t wr_id) {
  for (Side* const side : {&send_, &receive_}) {
    if (side->needs == Side::Needs::marker_return && side->wr_id == wr_id) {
      side->needs = Side::Needs::nothing;
    }
  }
  on_progress_();
}

bool Drain::confirmed() const {
  return send_.needs == Side::Needs::nothing && receive_.needs == Side::Needs::nothing;
}

bool Drain::may_wait_in_vain() const {
  return send_.needs == Side::Needs::nothing && receive_.needs == Side::Needs::last_wqe_event &&
         device_->provider().may_omit_last_wqe_event;
}

void Drain::give_up() {
  for (Side* const side : {&send_, &receive_}) {
    if (side->place) all_.leave_line(*side->queue, side->place);
    if (side->needs == Side::Needs::marker_return) all_.give_up_marker(side->wr_id);
  }
  if (qp_->srq != nullptr) device_->events()->last_wqe.forget(qp_);
}

}  // namespace cqrt::detail

#include "runtime/soft/qp.h"

#include <cerrno>
#include <optional>
#include <utility>

#include "runtime/soft/cq.h"
#include "runtime/soft/transfer.h"

namespace cqrt::soft {
namespace {

/// The attributes that a change of state must set, or nothing if the change is not allowed.
std::optional<int> required_attributes(ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return 0;
  if (to == from && to != IBV_QPS_RTR) return 0;
  if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) {
    return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  }
  if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
    return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
    return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return std::nullopt;
}

/// Flushed requests on their way to one CQ, by the route that the device's profile takes.
class Flushes {
 public:
  Flushes(ibv_cq* cq, std::uint32_t qp_number, Followup& followup)
      : cq_(Cq::of(cq)), qp_number_(qp_number), ring_(cq, followup) {}

  void add(std::uint64_t wr_id) {
    const Flush route = cq_.owner->profile.flush;
    if (route != Flush::by_poll && route != Flush::by_poll_after_event) {
      return ring_.add_failure(wr_id, qp_number_, IBV_WC_WR_FLUSH_ERR);
    }
    const std::lock_guard lock(cq_.pending_flushes.mutex);
    cq_.pending_flushes.add(wr_id, qp_number_);
  }

  void publish() { ring_.publish(); }

 private:
  Cq& cq_;
  std::uint32_t qp_number_;
  Completions ring_;
};

}  // namespace

Qp::WaitingSend::WaitingSend(const ibv_send_wr& original)
    : request(original), buffers(original.sg_list, original.sg_list + original.num_sge) {
  if (is_inline(original)) {
    inline_data.resize(total_length(buffers));
    const ibv_sge copy{.addr = reinterpret_cast<std::uintptr_t>(inline_data.data()),
                       .length = static_cast<std::uint32_t>(inline_data.size()),
                       .lkey = 0};
    copy_message(buffers, {&copy, 1});
    buffers = {copy};
  }
  request.sg_list = buffers.data();
  request.num_sge = static_cast<int>(buffers.size());
}

Qp::Qp(const ibv_qp_init_attr& attributes, const Device& device)
    : QpHandle{},
      state_(device.profile.starts_in_init ? IBV_QPS_INIT : IBV_QPS_RESET),
      receives_(attributes.srq != nullptr ? Srq::of(attributes.srq).receives : own_receives_),
      limits_(attributes.cap),
      forced_flags_(attributes.sq_sig_all != 0 ? IBV_SEND_SIGNALED : 0),
      hung_(device.hung),
      short_cut_(!hung_ && limits_.max_send_sge > 0),
      own_receives_(attributes.srq != nullptr ? 0 : limits_.max_recv_wr, limits_.max_recv_sge) {
  qp_context = attributes.qp_context;
  send_cq = attributes.send_cq;
  recv_cq = attributes.recv_cq;
  srq = attributes.srq;
  qp_type = attributes.qp_type;
}

int Qp::check(const ibv_send_wr& request) const {
  if (static_cast<std::uint32_t>(request.num_sge) > limits_.max_send_sge) return EINVAL;
  if (request.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD) return EINVAL;
  if (is_inline(request) &&
      (fetches(request) || total_length(buffers_of(request)) > limits_.max_inline_data)) {
    return EINVAL;
  }
  return 0;
}

/// Looks up the keys of a write from one buffer. True if it is in order.
[[gnu::noinline]] bool Qp::covers_anew(const ibv_send_wr& write) {
  const ibv_sge& source = *write.sg_list;
  const ibv_sge target = remote_range(write, source.length);
  local_ = owner->regions.grant(source.lkey, pd, 0);
  remote_ = owner->regions.grant_remote(target.lkey, peer_->pd, IBV_ACCESS_REMOTE_WRITE, qp_num);
  return remote_.covers(target) && (is_inline(write) ? check(write) == 0 : local_.covers(source));
}

/// A short cut for the RDMA writes from one buffer that lead a list: benchmarks measure the runtime
/// against these, and a slow device would hide its cost. Whatever is odd or wrong is left over.
[[gnu::always_inline]] inline void Qp::post_plain_writes(ibv_send_wr*& request, std::size_t& room,
                                                         Followup& followup) {
  if (!short_cut_ || !peer_answers() || (peer_->remote_access_ & IBV_ACCESS_REMOTE_WRITE) == 0) {
    return;
  }
  if (const std::uint64_t removals = owner->regions.removals(); removals != known_removals_) {
    known_removals_ = removals;
    local_ = remote_ = {};
  }
  Completions sent(send_cq, followup);
  ibv_send_wr* next = request;
  for (; next != nullptr && room > 0; next = next->next, --room) {
    if (next->opcode != IBV_WR_RDMA_WRITE || next->num_sge != 1) break;
    const ibv_sge& source = *next->sg_list;
    if (source.length > max_message_length) break;
    const bool covered =
        remote_.covers(remote_range(*next, source.length)) &&
        (is_inline(*next) ? source.length <= limits_.max_inline_data : local_.covers(source));
    if (!covered && !covers_anew(*next)) break;
    copy_bytes(source.addr, next->wr.rdma.remote_addr, source.length);
    if (is_signalled(*next)) sent.add(next->wr_id, qp_num, IBV_WC_RDMA_WRITE, source.length);
  }
  sent.publish();
  request = next;
}

int Qp::post_send(ibv_send_wr*& request) {
  Followup followup(*owner);
  const std::lock_guard lock(send_lock_);
  // A list takes its slots all at once, as on an adapter, which starts after the doorbell.
  std::size_t room = limits_.max_send_wr - waiting_.size();
  if (state_ == IBV_QPS_RTS && waiting_.empty()) post_plain_writes(request, room, followup);
  return request == nullptr ? 0 : post_any(request, room, followup);
}

int Qp::post_any(ibv_send_wr*& request, std::size_t room, Followup& followup) {
  const ibv_qp_state current = state_;
  if (current != IBV_QPS_RTS && current != IBV_QPS_ERR) return EINVAL;
  if (current == IBV_QPS_RTS && waiting_.empty() && !hung_ && !wire_end_) {
    Transfer transfer(*this, followup);
    while (request != nullptr && room > 0 && check(*request) == 0 && transfer.carry_out(*request)) {
      request = request->next;
      --room;
    }
  }

  int error = 0;
  for (; request != nullptr; request = request->next, --room) {
    error = room == 0 ? ENOMEM : check(*request);
    if (error != 0) break;
    waiting_.emplace_back(*request);
  }
  if (error == ENOMEM) Cq::of(send_cq).note_full_work_queue();
  if (state_ == IBV_QPS_ERR) flush(followup);
  return error;
}

int Qp::post_recv(ibv_recv_wr*& request) {
  Followup followup(*owner);
  const std::lock_guard lock(receives_.lock);
  if (srq != nullptr || state_ == IBV_QPS_RESET) return EINVAL;
  const int error = receives_.post(request, followup);
  if (error == ENOMEM) Cq::of(recv_cq).note_full_work_queue();
  if (state_ == IBV_QPS_ERR && owner->options.flush_late_receives && !hung_) [[unlikely]] {
    const Profile& profile = owner->profile;
    if (!profile.loses_late_receives && profile.flush != Flush::at_destroy) {
      flush_receives(qp_num, followup);
    }
  }
  return error;
}

void Qp::raise(ibv_event_type type) {
  owner->async_events.raise({.element = {.qp = this}, .event_type = type}, &async_tally);
}

void Qp::fail(ibv_event_type cause, Followup& followup) {
  state_ = IBV_QPS_ERR;
  followup.advance(qp_num);
  raise(cause);
}

int Qp::modify(const ibv_qp_attr& attributes, int mask, Followup& followup) {
  const bool moves = (mask & IBV_QP_STATE) != 0;
  ibv_qp_state from = state_;
  const ibv_qp_state to = moves ? attributes.qp_state : from;
  const std::optional<int> required = required_attributes(from, to);
  if (!required || (mask & *required) != *required) return EINVAL;
  if (const int error = wire_end_ ? wire_end_->modify(attributes, mask) : 0) return error;

  if ((mask & IBV_QP_ACCESS_FLAGS) != 0) remote_access_ = attributes.qp_access_flags;
  if ((mask & IBV_QP_RNR_RETRY) != 0) {
    const std::lock_guard lock(send_lock_);
    waits_for_receives_ = attributes.rnr_retry > 0;
  }
  if (!moves) return 0;

  state = to;
  if (to == IBV_QPS_RESET) {
    reset(followup);
    if (owner->profile.reset_orphans) disown_entries();
    return 0;
  }
  if (to == IBV_QPS_ERR && from != IBV_QPS_ERR) moved_to_error_ = true;
  state_.compare_exchange_strong(from, to);  // A failure that came in between stands.
  if (to == IBV_QPS_RTR && !wire_end_) pair_with(attributes.dest_qp_num);
  if (to == IBV_QPS_ERR) {
    if (peer_ != nullptr) peer_->await_transfers();  // No write may land after this call.
    advance(followup);
  }
  return 0;
}

void Qp::advance(Followup& followup) {
  const std::lock_guard lock(send_lock_);
  if (wire_end_) {
    wire_end_->advance(followup);
  } else if (state_ == IBV_QPS_RTS && !hung_) {
    Transfer transfer(*this, followup);
    while (!waiting_.empty() && transfer.carry_out(waiting_.front().request)) waiting_.pop_front();
  }
  if (state_ == IBV_QPS_ERR) flush(followup);
}

void Qp::leave_peer(Followup& followup) {
  destination_ = 0;
  if (peer_ == nullptr) return;
  followup.advance(peer_->qp_num);
  peer_->set_peer(nullptr);
  set_peer(nullptr);
}

void Qp::reset(Followup& followup) {
  leave_peer(followup);
  const std::lock_guard sends(send_lock_);
  const std::lock_guard receives(own_receives_.lock);
  state_ = IBV_QPS_RESET;
  moved_to_error_ = false;
  flushed_ = false;
  waiting_.clear();
  own_receives_.clear();
  half_filled_.reset();
  if (wire_end_) wire_end_->reset();
}

void Qp::end(Followup& followup) {
  leave_peer(followup);
  disown_entries();
  const Flush route = owner->profile.flush;
  if ((route == Flush::at_destroy || route == Flush::at_once_and_at_destroy) && !hung_ &&
      !owner->faults.dead()) {
    const std::uint32_t number = owner->profile.orphans == Orphans::delivered ? qp_num : Cq::orphan;
    const std::lock_guard sends(send_lock_);
    const std::lock_guard receives(own_receives_.lock);
    if (route == Flush::at_destroy || !flushed_) {
      flush_sends(number, followup);
      flush_receives(number, followup);
    }
  }
  reset(followup);
}

void Qp::disown_entries() {
  Cq::of(send_cq).disown(qp_num);
  if (recv_cq != send_cq) Cq::of(recv_cq).disown(qp_num);
}

void Qp::set_hung(bool hung, Followup& followup) {
  const std::lock_guard sends(send_lock_);
  const std::lock_guard receives(receives_.lock);
  hung_ = hung;
  short_cut_ = !hung && limits_.max_send_sge > 0;
  if (!hung) followup.advance(qp_num);
}

void Qp::pair_with(std::uint32_t number) {
  destination_ = number;
  Qp* other = owner->find_qp(number);
  if (other == nullptr || other->destination_ != qp_num) return;
  set_peer(other);
  other->set_peer(this);
}

void Qp::set_peer(Qp* peer) {
  const std::lock_guard lock(send_lock_);
  peer_ = peer;
  remote_ = {};
}

void Qp::flush(Followup& followup) {
  if (hung_) return;
  const Profile& profile = owner->profile;
  const bool flushes = profile.flush != Flush::at_destroy;
  const bool late = std::exchange(flushed_, true);
  if (flushes && !(late && profile.loses_late_sends)) flush_sends(qp_num, followup);

  // Senders look at the state under this lock, so no receive completes after it has been held.
  const std::lock_guard lock(receives_.lock);
  if (flushes && !(late && profile.loses_late_receives)) flush_receives(qp_num, followup);
  if (late) return;
  if (profile.flush == Flush::by_poll_after_event) {
    Cq::of(recv_cq).notify(followup);
    if (send_cq != recv_cq) Cq::of(send_cq).notify(followup);
  }
  if (srq != nullptr && owner->options.last_wqe_event &&
      !(profile.last_wqe_needs_failure && moved_to_error_)) {
    raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
  if (peer_ != nullptr) followup.advance(peer_->qp_num);
}

void Qp::flush_sends(std::uint32_t number, Followup& followup) {
  Flushes flushed(send_cq, number, followup);
  for (const WaitingSend& send : waiting_) flushed.add(send.request.wr_id);
  flushed.publish();
  waiting_.clear();
}

void Qp::flush_receives(std::uint32_t number, Followup& followup) {
  Flushes flushed(recv_cq, number, followup);
  if (const auto wr_id = std::exchange(half_filled_, std::nullopt)) flushed.add(*wr_id);
  while (!own_receives_.empty()) flushed.add(own_receives_.pop().wr_id);
  flushed.publish();
}

}  // namespace cqrt::soft

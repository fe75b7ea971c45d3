#include "runtime/soft/transfer.h"

#include <atomic>

namespace cqrt::soft {
namespace {

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return IBV_WC_FETCH_ADD;
    default:
      return IBV_WC_SEND;
  }
}

}  // namespace

Transfer::Transfer(Qp& qp, Followup& followup)
    : qp_(qp),
      peer_(qp.peer_),
      regions_(qp.owner->regions),
      followup_(followup),
      sent_(qp.send_cq, followup),
      received_(peer_ != nullptr ? peer_->recv_cq : nullptr, followup) {}

Transfer::~Transfer() {
  received_.publish();
  sent_.publish();
}

bool Transfer::carry_out(const ibv_send_wr& request) {
  if (failed_) return false;
  const std::uint64_t length = total_length(buffers_of(request));
  const Outcome status = attempt(request, length);
  if (!status) return false;
  if (*status != IBV_WC_SUCCESS) {
    failed_ = true;
    qp_.state_ = IBV_QPS_ERR;
    sent_.add_failure(request.wr_id, qp_.qp_num, *status);
  } else if (qp_.is_signalled(request)) {
    sent_.add(request.wr_id, qp_.qp_num, completion_opcode(request.opcode), length);
  }
  return true;
}

Transfer::Outcome Transfer::attempt(const ibv_send_wr& request, std::uint64_t length) {
  if (length > max_message_length) return IBV_WC_LOC_LEN_ERR;
  if (!is_inline(request)) {
    const unsigned access = fetches(request) ? IBV_ACCESS_LOCAL_WRITE : 0;
    for (const ibv_sge& buffer : buffers_of(request)) {
      if (!allows(buffer, qp_.pd, access)) return IBV_WC_LOC_PROT_ERR;
    }
  }
  if (!qp_.peer_answers()) return IBV_WC_RETRY_EXC_ERR;
  if (request.opcode == IBV_WR_RDMA_WRITE) return write(request, length);
  if (request.opcode == IBV_WR_RDMA_READ) return read(request, length);
  if (fetches(request)) return update_atomically(request, length);
  return deliver(request, length);
}

bool Transfer::allows(const ibv_sge& range, const ibv_pd* pd, unsigned access) const {
  return range.length == 0 || regions_.grant(range.lkey, pd, access).covers(range);
}

bool Transfer::reach(const ibv_sge& range, unsigned access) {
  if ((peer_->remote_access_ & access) != 0 &&
      (range.length == 0 ||
       regions_.grant_remote(range.lkey, peer_->pd, access, qp_.qp_num).covers(range))) {
    return true;
  }
  peer_->fail(IBV_EVENT_QP_ACCESS_ERR, followup_);
  return false;
}

ibv_wc_status Transfer::write(const ibv_send_wr& request, std::uint32_t length) {
  const ibv_sge target = remote_range(request, length);
  if (!reach(target, IBV_ACCESS_REMOTE_WRITE)) return IBV_WC_REM_ACCESS_ERR;
  copy_message(buffers_of(request), {&target, 1});
  return IBV_WC_SUCCESS;
}

ibv_wc_status Transfer::read(const ibv_send_wr& request, std::uint32_t length) {
  const ibv_sge source = remote_range(request, length);
  if (!reach(source, IBV_ACCESS_REMOTE_READ)) return IBV_WC_REM_ACCESS_ERR;
  copy_message({&source, 1}, buffers_of(request));
  return IBV_WC_SUCCESS;
}

ibv_wc_status Transfer::update_atomically(const ibv_send_wr& request, std::uint32_t length) {
  const auto& operation = request.wr.atomic;
  std::uint64_t before = operation.compare_add;
  if (length != sizeof before) return IBV_WC_LOC_LEN_ERR;
  if (operation.remote_addr % sizeof before != 0) {
    peer_->fail(IBV_EVENT_QP_REQ_ERR, followup_);
    return IBV_WC_REM_INV_REQ_ERR;
  }
  if (!reach({operation.remote_addr, length, operation.rkey}, IBV_ACCESS_REMOTE_ATOMIC)) {
    return IBV_WC_REM_ACCESS_ERR;
  }
  const std::atomic_ref target(*at_address<std::uint64_t>(operation.remote_addr));
  if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    before = target.fetch_add(operation.compare_add);
  } else {
    target.compare_exchange_strong(before, operation.swap);
  }
  const ibv_sge result{reinterpret_cast<std::uintptr_t>(&before), length, 0};
  copy_message({&result, 1}, buffers_of(request));
  return IBV_WC_SUCCESS;
}

Transfer::Outcome Transfer::deliver(const ibv_send_wr& request, std::uint32_t length) {
  ReceiveQueue& receives = peer_->receives_;
  if (!receiving_) receiving_ = std::unique_lock(receives.lock);
  if (!qp_.peer_answers()) return IBV_WC_RETRY_EXC_ERR;
  if (receives.empty()) {
    if (!qp_.waits_for_receives_) return IBV_WC_RNR_RETRY_EXC_ERR;
    receives.await(qp_.qp_num);
    return std::nullopt;
  }

  const bool writes = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (writes && write(request, length) != IBV_WC_SUCCESS) return IBV_WC_REM_ACCESS_ERR;
  const ReceiveQueue::Receive receive = receives.pop();
  if (peer_->srq != nullptr && receives.size() < Srq::of(peer_->srq).limit) [[unlikely]] {
    Srq::of(peer_->srq).report_limit();
  }
  const ibv_wc_status status = writes ? IBV_WC_SUCCESS : fill(receive, buffers_of(request), length);
  if (status != IBV_WC_SUCCESS) {
    peer_->state_ = IBV_QPS_ERR;
    followup_.advance(peer_->qp_num);
    received_.add_failure(receive.wr_id, peer_->qp_num, status);
    return status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
  }

  ibv_wc& entry = received_.add(receive.wr_id, peer_->qp_num,
                                writes ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, length);
  entry.src_qp = qp_.qp_num;
  if (request.opcode != IBV_WR_SEND) {
    entry.wc_flags = IBV_WC_WITH_IMM;
    entry.imm_data = request.imm_data;
  }
  if ((request.send_flags & IBV_SEND_SOLICITED) != 0) received_.mark_urgent();
  return IBV_WC_SUCCESS;
}

ibv_wc_status Transfer::fill(const ReceiveQueue::Receive& receive, Buffers message,
                             std::uint32_t length) {
  if (total_length(receive.buffers) < length) return IBV_WC_LOC_LEN_ERR;
  const ibv_pd* pd = peer_->srq != nullptr ? peer_->srq->pd : peer_->pd;
  std::uint32_t left = length;
  for (ibv_sge used : receive.buffers) {
    used.length = std::min(used.length, left);
    left -= used.length;
    if (!allows(used, pd, IBV_ACCESS_LOCAL_WRITE)) return IBV_WC_LOC_PROT_ERR;
  }
  copy_message(message, receive.buffers);
  return IBV_WC_SUCCESS;
}

}  // namespace cqrt::soft

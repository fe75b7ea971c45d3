#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "runtime/soft/completions.h"
#include "runtime/soft/message.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {

/// The target's half of a run of requests from one QP. It checks keys, bounds and access rights.
/// A status that it returns is the poster's, and any but success has failed the target too.
///
/// Lifetime: while the target cannot be destroyed. The destructor publishes the completions.
class Responder {
 public:
  using Receive = ReceiveQueue::Receive;

  /// `qp` may be null if no other call is made.
  Responder(Qp* qp, std::uint32_t sender, Regions& regions, Followup& followup)
      : qp_(qp),
        sender_(sender),
        regions_(regions),
        followup_(followup),
        received_(qp != nullptr ? qp->recv_cq : nullptr, followup) {}
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  ~Responder() { received_.publish(); }

  /// Whether the target grants `access` to `range`. If not, it fails.
  bool reach(const ibv_sge& range, unsigned access) {
    if ((qp_->remote_access_ & access) != 0 &&
        (range.length == 0 ||
         regions_.grant_remote(range.lkey, qp_->pd, access, sender_).covers(range))) {
      return true;
    }
    qp_->fail(IBV_EVENT_QP_ACCESS_ERR, followup_);
    return false;
  }

  /// Leaves the word's earlier value in `before`.
  ibv_wc_status update_atomically(const ibv_send_wr& request, std::uint64_t& before) {
    const auto& operation = request.wr.atomic;
    if (operation.remote_addr % sizeof before != 0) {
      qp_->fail(IBV_EVENT_QP_REQ_ERR, followup_);
      return IBV_WC_REM_INV_REQ_ERR;
    }
    if (!reach({operation.remote_addr, sizeof before, operation.rkey}, IBV_ACCESS_REMOTE_ATOMIC)) {
      return IBV_WC_REM_ACCESS_ERR;
    }
    const std::atomic_ref target(*at_address<std::uint64_t>(operation.remote_addr));
    before = operation.compare_add;
    if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      before = target.fetch_add(operation.compare_add);
    } else {
      target.compare_exchange_strong(before, operation.swap);
    }
    return IBV_WC_SUCCESS;
  }

  /// Locks the target's receives until the run ends. The calls below need that.
  ReceiveQueue& lock_receives() {
    if (!receiving_) receiving_ = std::unique_lock(qp_->receives_.lock);
    return qp_->receives_;
  }

  Receive take_receive() {
    const Receive receive = qp_->receives_.pop();
    if (qp_->srq != nullptr && qp_->receives_.size() < Srq::of(qp_->srq).limit) [[unlikely]] {
      Srq::of(qp_->srq).report_limit();
    }
    return receive;
  }

  /// While a message arrives in parts, a flush must return its receive. Null ends that.
  void set_half_filled(const Receive* receive) {
    qp_->half_filled_ = receive != nullptr ? std::optional(receive->wr_id) : std::nullopt;
  }

  /// Whether `receive` can take a message of `length`. If not, it completes with the reason.
  ibv_wc_status admit(const Receive& receive, std::uint32_t length) {
    const ibv_wc_status status = check(receive, length);
    if (status == IBV_WC_SUCCESS) return status;
    qp_->state_ = IBV_QPS_ERR;
    followup_.advance(qp_->qp_num);
    received_.add_failure(receive.wr_id, qp_->qp_num, status);
    return status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
  }

  ibv_wc& complete(const Receive& receive, const ibv_send_wr& request, std::uint32_t length) {
    const bool wrote = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    ibv_wc& entry = received_.add(receive.wr_id, qp_->qp_num,
                                  wrote ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV, length);
    entry.src_qp = sender_;
    if (request.opcode != IBV_WR_SEND) {
      entry.wc_flags = IBV_WC_WITH_IMM;
      entry.imm_data = request.imm_data;
    }
    if ((request.send_flags & IBV_SEND_SOLICITED) != 0) received_.mark_urgent();
    return entry;
  }

 private:
  [[nodiscard]] ibv_wc_status check(const Receive& receive, std::uint32_t length) const {
    if (total_length(receive.buffers) < length) return IBV_WC_LOC_LEN_ERR;
    const ibv_pd* pd = qp_->srq != nullptr ? qp_->srq->pd : qp_->pd;
    for (ibv_sge used : receive.buffers) {
      used.length = std::min(used.length, length);
      length -= used.length;
      if (!regions_.allows(used, pd, IBV_ACCESS_LOCAL_WRITE)) return IBV_WC_LOC_PROT_ERR;
    }
    return IBV_WC_SUCCESS;
  }

  Qp* const qp_;
  const std::uint32_t sender_;
  Regions& regions_;
  Followup& followup_;
  /// Held from the first receive until its completion is published, so no flush can overtake that.
  std::unique_lock<SpinLock> receiving_;
  Completions received_;
};

}  // namespace cqrt::soft

#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "runtime/soft/completions.h"
#include "runtime/soft/message.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {

/// The poster's half of a run of one QP's requests.
///
/// Lifetime: within the QP's send lock. The destructor publishes the completions.
class Requester {
 public:
  Requester(Qp& qp, Followup& followup)
      : qp_(qp), regions_(qp.owner->regions), sent_(qp.send_cq, followup) {}
  Requester(const Requester&) = delete;
  Requester& operator=(const Requester&) = delete;
  ~Requester() { sent_.publish(); }

  /// The status that the request's own buffers give it.
  [[nodiscard]] ibv_wc_status check(const ibv_send_wr& request, std::uint64_t length) const {
    if (length > max_message_length) return IBV_WC_LOC_LEN_ERR;
    if (is_inline(request)) return IBV_WC_SUCCESS;
    const unsigned access = fetches(request) ? IBV_ACCESS_LOCAL_WRITE : 0;
    for (const ibv_sge& buffer : buffers_of(request)) {
      if (!regions_.allows(buffer, qp_.pd, access)) return IBV_WC_LOC_PROT_ERR;
    }
    return IBV_WC_SUCCESS;
  }

  void succeed(const ibv_send_wr& request, std::uint32_t length) {
    if (!qp_.is_signalled(request)) return;
    sent_.add(request.wr_id, qp_.qp_num, completion_opcode(request.opcode), length);
  }

  /// The QP enters the error state, and the caller must see to its flush.
  void fail(const ibv_send_wr& request, ibv_wc_status status) {
    qp_.state_ = IBV_QPS_ERR;
    sent_.add_failure(request.wr_id, qp_.qp_num, status);
  }

 private:
  static ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode) {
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

  Qp& qp_;
  const Regions& regions_;
  Completions sent_;
};

}  // namespace cqrt::soft

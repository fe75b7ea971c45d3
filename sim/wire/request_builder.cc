#include "sim/wire/request_builder.h"

#include <cerrno>

#include "runtime/soft/message.h"
#include "sim/wire/end.h"
#include "sim/wire/parts.h"

namespace cqrt::sim {

RequestBuilder& RequestBuilder::of(ibv_qp_ex* qp) { return *End::of(&qp->qp_base).builder; }

RequestBuilder::RequestBuilder(soft::Qp& qp) : qp_(qp) {
  ibv_qp_ex& calls = *qp.as_extended();
  fill_operations(calls);
  calls.wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address,
                        std::uint32_t length) {
    const ibv_sge buffer{address, length, key};
    of(qp).set_buffers({&buffer, 1});
  };
  calls.wr_set_sge_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_sge* buffers) {
    of(qp).set_buffers({buffers, count});
  };
  calls.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, std::size_t length) {
    const ibv_data_buf piece{address, length};
    of(qp).set_inline_data({&piece, 1});
  };
  calls.wr_set_inline_data_list = [](ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* pieces) {
    of(qp).set_inline_data({pieces, count});
  };
  calls.wr_start = [](ibv_qp_ex* qp) { of(qp).mutex_.lock(); };
  calls.wr_abort = [](ibv_qp_ex* qp) { of(qp).finish(); };
  calls.wr_complete = [](ibv_qp_ex* qp) {
    const int error = of(qp).post();
    of(qp).finish();
    return error;
  };
}

void RequestBuilder::fill_operations(ibv_qp_ex& calls) {
  using std::uint32_t;
  using std::uint64_t;
  calls.wr_send = [](ibv_qp_ex* qp) { of(qp).add(IBV_WR_SEND); };
  calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) {
    of(qp).add(IBV_WR_SEND_WITH_IMM).imm_data = immediate;
  };
  calls.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
    of(qp).add(IBV_WR_RDMA_READ, key, address);
  };
  calls.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
    of(qp).add(IBV_WR_RDMA_WRITE, key, address);
  };
  calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, __be32 immediate) {
    of(qp).add(IBV_WR_RDMA_WRITE_WITH_IMM, key, address).imm_data = immediate;
  };
  calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    of(qp).add(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, key};
  };
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t addend) {
    of(qp).add(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, key};
  };
}

ibv_send_wr& RequestBuilder::add(ibv_wr_opcode opcode, std::uint32_t key, std::uint64_t address) {
  const ibv_qp_ex& extended = *qp_.as_extended();
  ibv_send_wr* const previous = drafts_.empty() ? nullptr : &drafts_.back().request;
  ibv_send_wr& request = drafts_.emplace_back().request;
  if (previous != nullptr) previous->next = &request;
  request.wr_id = extended.wr_id;
  request.opcode = opcode;
  request.send_flags = extended.wr_flags & ~IBV_SEND_INLINE;
  request.wr.rdma = {address, key};
  return request;
}

void RequestBuilder::set_buffers(std::span<const ibv_sge> buffers) {
  if (drafts_.empty() || buffers.size() > qp_.limits().max_send_sge) {
    error_ = EINVAL;
    return;
  }
  Draft& draft = drafts_.back();
  draft.buffers.assign(buffers.begin(), buffers.end());
  draft.request.sg_list = draft.buffers.data();
  draft.request.num_sge = static_cast<int>(buffers.size());
}

void RequestBuilder::set_inline_data(std::span<const ibv_data_buf> pieces) {
  if (drafts_.empty() || soft::fetches(drafts_.back().request)) {
    error_ = EINVAL;
    return;
  }
  std::vector<std::byte>& data = drafts_.back().inline_data;
  for (const ibv_data_buf& piece : pieces) {
    if (piece.length > qp_.limits().max_inline_data - data.size()) {
      error_ = ENOMEM;
      return;
    }
    const auto* const bytes = static_cast<const std::byte*>(piece.addr);
    data.insert(data.end(), bytes, bytes + piece.length);
  }
  const ibv_sge copy{address_of(data.data()), static_cast<std::uint32_t>(data.size()), 0};
  set_buffers({&copy, 1});
  drafts_.back().request.send_flags |= IBV_SEND_INLINE;
}

int RequestBuilder::post() {
  if (error_ != 0 || drafts_.empty()) return error_;
  {
    const std::lock_guard lock(qp_.send_lock());
    if (qp_.waiting_sends().size() + drafts_.size() > qp_.limits().max_send_wr) return ENOMEM;
  }
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(&qp_, &drafts_.front().request, &refused);
}

void RequestBuilder::finish() {
  drafts_.clear();
  error_ = 0;
  mutex_.unlock();
}

}  // namespace cqrt::sim

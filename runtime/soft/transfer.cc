#include "runtime/soft/transfer.h"

namespace cqrt::soft {

inline ibv_wc_status Transfer::write(const ibv_send_wr& request, std::uint32_t length) {
  const ibv_sge target = remote_range(request, length);
  if (!responder_.reach(target, IBV_ACCESS_REMOTE_WRITE)) return IBV_WC_REM_ACCESS_ERR;
  copy_message(buffers_of(request), {&target, 1});
  return IBV_WC_SUCCESS;
}

ibv_wc_status Transfer::read(const ibv_send_wr& request, std::uint32_t length) {
  const ibv_sge source = remote_range(request, length);
  if (!responder_.reach(source, IBV_ACCESS_REMOTE_READ)) return IBV_WC_REM_ACCESS_ERR;
  copy_message({&source, 1}, buffers_of(request));
  return IBV_WC_SUCCESS;
}

ibv_wc_status Transfer::update_atomically(const ibv_send_wr& request, std::uint32_t length) {
  std::uint64_t before = 0;
  if (length != sizeof before) return IBV_WC_LOC_LEN_ERR;
  const ibv_wc_status status = responder_.update_atomically(request, before);
  const ibv_sge result{reinterpret_cast<std::uintptr_t>(&before), length, 0};
  if (status == IBV_WC_SUCCESS) copy_message({&result, 1}, buffers_of(request));
  return status;
}

inline Transfer::Outcome Transfer::deliver(const ibv_send_wr& request, std::uint32_t length) {
  ReceiveQueue& receives = responder_.lock_receives();
  if (!qp_.peer_answers()) return IBV_WC_RETRY_EXC_ERR;
  if (receives.empty()) {
    if (!qp_.waits_for_receives_) return IBV_WC_RNR_RETRY_EXC_ERR;
    receives.await(qp_.qp_num);
    return std::nullopt;
  }

  const bool writes = request.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  if (writes && write(request, length) != IBV_WC_SUCCESS) return IBV_WC_REM_ACCESS_ERR;
  const Responder::Receive receive = responder_.take_receive();
  if (!writes) {
    const ibv_wc_status status = responder_.admit(receive, length);
    if (status != IBV_WC_SUCCESS) return status;
    copy_message(buffers_of(request), receive.buffers);
  }
  responder_.complete(receive, request, length);
  return IBV_WC_SUCCESS;
}

inline Transfer::Outcome Transfer::attempt(const ibv_send_wr& request, std::uint64_t length) {
  const ibv_wc_status status = requester_.check(request, length);
  if (status != IBV_WC_SUCCESS) return status;
  if (!qp_.peer_answers()) return IBV_WC_RETRY_EXC_ERR;
  if (request.opcode == IBV_WR_RDMA_WRITE) return write(request, length);
  if (request.opcode == IBV_WR_RDMA_READ) return read(request, length);
  if (fetches(request)) return update_atomically(request, length);
  return deliver(request, length);
}

bool Transfer::carry_out(const ibv_send_wr& request) {
  if (failed_) return false;
  const std::uint64_t length = total_length(buffers_of(request));
  const Outcome status = attempt(request, length);
  if (!status) return false;
  failed_ = *status != IBV_WC_SUCCESS;
  if (failed_) {
    requester_.fail(request, *status);
  } else {
    requester_.succeed(request, length);
  }
  return true;
}

}  // namespace cqrt::soft

#include "runtime/retire/markers.h"

#include <cerrno>
#include <random>

#include "runtime/device/status.h"

namespace cqrt::detail {
namespace {

std::uint64_t random_word() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

}  // namespace

MarkerIds::MarkerIds() : first_(random_word()) {}

int post_send_marker(ibv_qp* qp, std::uint64_t wr_id) {
  // Other kinds of QP need an address to send to, which providers read even in the error state.
  if (qp->qp_type != IBV_QPT_RC && qp->qp_type != IBV_QPT_UC) return EOPNOTSUPP;
  ibv_send_wr request{};
  request.wr_id = wr_id;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  return post_request(qp, request);
}

int post_receive_marker(ibv_qp* qp, std::uint64_t wr_id) {
  ibv_recv_wr request{};
  request.wr_id = wr_id;
  return post_request(qp, request);
}

}  // namespace cqrt::detail

#pragma once

// What an endpoint reads from the copy of a request that an operation holds.

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <span>

#include "runtime/connection/work_queue.h"

namespace cqrt::detail {

/// By ibv_wr_opcode. A request with any other is always signalled, so the device names its opcode.
inline constexpr std::array completion_opcodes{
    IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,      IBV_WC_SEND,    IBV_WC_RDMA_READ,
    IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD,  IBV_WC_LOCAL_INV, IBV_WC_BIND_MW, IBV_WC_SEND,
};
static_assert(completion_opcodes.size() == IBV_WR_SEND_WITH_INV + 1);

template <typename Request>
std::span<const ibv_sge> buffers_of(const Request& request) {
  return {request.sg_list, static_cast<unsigned>(request.num_sge)};
}

inline std::uint64_t length_of(const ibv_send_wr& request) {
  if (request.num_sge == 1) [[likely]] {
    return request.sg_list->length;
  }
  std::uint64_t length = 0;
  for (const ibv_sge& buffer : buffers_of(request)) length += buffer.length;
  return length;
}

template <typename Request>
void free_buffer_list(Posting& posting) {
  const ibv_sge* const list = WorkQueue<Request>::request_of(posting).sg_list;
  if (list != posting.buffers.data()) [[unlikely]] {
    delete[] list;
  }
}

}  // namespace cqrt::detail

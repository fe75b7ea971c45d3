#pragma once

// What an endpoint reads from the copy of a request that an operation holds.

#include <infiniband/verbs.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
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

/// Fills in what the device would have said of an unsignalled send that succeeded, in a completion
/// whose later fields are zero. A coroutine copies that 16 bytes at a time, and would stall on
/// anything that was stored in smaller pieces.
inline void describe_success(const ibv_send_wr& request, std::uint32_t qp_num, ibv_wc& into) {
  using Piece [[gnu::vector_size(16)]] = std::uint32_t;
  static_assert(offsetof(ibv_wc, status) == 8 && offsetof(ibv_wc, opcode) == 12 &&
                offsetof(ibv_wc, byte_len) == 20 && offsetof(ibv_wc, qp_num) == 28);
  const auto id = std::bit_cast<std::array<std::uint32_t, 2>>(request.wr_id);
  const Piece first{id[0], id[1], IBV_WC_SUCCESS, completion_opcodes[request.opcode]};
  const Piece second{0, static_cast<std::uint32_t>(length_of(request)), 0, qp_num};
  std::memcpy(&into, &first, sizeof(first));
  std::memcpy(reinterpret_cast<std::byte*>(&into) + sizeof(first), &second, sizeof(second));
}

template <typename Request>
void free_buffer_list(Posting& posting) {
  const std::span list = buffers_of(WorkQueue<Request>::request_of(posting));
  if (list.size() > posting.buffers.size()) [[unlikely]] {
    delete[] list.data();
  }
}

}  // namespace cqrt::detail

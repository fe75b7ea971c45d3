#pragma once

// Moving a message's bytes between scatter/gather lists.

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace cqrt::soft {

inline constexpr std::uint64_t max_message_length = std::uint64_t{1} << 31U;

using Buffers = std::span<const ibv_sge>;

inline Buffers buffers_of(const ibv_send_wr& request) {
  return {request.sg_list, static_cast<std::uint32_t>(request.num_sge)};
}

inline ibv_sge remote_range(const ibv_send_wr& request, std::uint32_t length) {
  return {.addr = request.wr.rdma.remote_addr, .length = length, .lkey = request.wr.rdma.rkey};
}

inline bool is_inline(const ibv_send_wr& request) {
  return (request.send_flags & IBV_SEND_INLINE) != 0;
}

/// Whether the request, a read or an atomic, writes to its own buffers.
inline bool fetches(const ibv_send_wr& request) { return request.opcode >= IBV_WR_RDMA_READ; }

inline std::uint64_t total_length(Buffers buffers) {
  std::uint64_t length = 0;
  for (const ibv_sge& buffer : buffers) length += buffer.length;
  return length;
}

template <typename T>
T* at_address(std::uint64_t address) {
  return reinterpret_cast<T*>(address);
}

#ifdef __SANITIZE_THREAD__
// An adapter's DMA is invisible to the sanitizer, and programs that are right on an adapter rely
// on that: for one, many QPs may write to one scratch buffer.
[[gnu::no_sanitize_thread]] inline void copy_bytes(std::uint64_t from, std::uint64_t to,
                                                   std::size_t length) {
  const auto* source = at_address<const volatile char>(from);
  auto* target = at_address<volatile char>(to);
  for (std::size_t index = 0; index < length; ++index) target[index] = source[index];
}
#else
inline void copy_bytes(std::uint64_t from, std::uint64_t to, std::size_t length) {
  if (length > 0) std::memmove(at_address<void>(to), at_address<const void>(from), length);
}
#endif

/// `to` must have room for all of `from`.
inline void copy_message(Buffers from, Buffers to) {
  if (from.size() == 1 && to.size() == 1) [[likely]] {
    return copy_bytes(from.front().addr, to.front().addr, from.front().length);
  }
  auto next_target = to.begin();
  ibv_sge target{};
  for (ibv_sge source : from) {
    while (source.length > 0) {
      while (target.length == 0) target = *next_target++;
      const std::uint32_t length = std::min(source.length, target.length);
      copy_bytes(source.addr, target.addr, length);
      source.addr += length;
      source.length -= length;
      target.addr += length;
      target.length -= length;
    }
  }
}

}  // namespace cqrt::soft

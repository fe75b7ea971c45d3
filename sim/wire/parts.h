#pragma once

// Moving a part of a message between its buffers and a packet.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/soft/message.h"

namespace cqrt::sim {

/// Calls `copy(address, done, length)` for each piece of `buffers` in the part.
template <typename Copy>
void for_each_piece(soft::Buffers buffers, std::uint32_t offset, std::uint32_t size, Copy copy) {
  std::uint32_t done = 0;
  for (const ibv_sge& buffer : buffers) {
    const std::uint32_t skipped = std::min(offset, buffer.length);
    const std::uint32_t length = std::min(buffer.length - skipped, size - done);
    copy(buffer.addr + skipped, done, length);
    offset -= skipped;
    done += length;
  }
}

inline std::uint64_t address_of(const void* memory) {
  return reinterpret_cast<std::uintptr_t>(memory);
}

inline void gather(soft::Buffers from, std::uint32_t offset, std::uint32_t size, std::byte* to) {
  for_each_piece(from, offset, size, [to](auto address, auto done, auto length) {
    soft::copy_bytes(address, address_of(to + done), length);
  });
}

inline void scatter(const std::byte* from, std::uint32_t size, soft::Buffers to,
                    std::uint32_t offset) {
  for_each_piece(to, offset, size, [from](auto address, auto done, auto length) {
    soft::copy_bytes(address_of(from + done), address, length);
  });
}

}  // namespace cqrt::sim

#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "runtime/soft/spin_lock.h"

namespace cqrt::sim {

/// The shared memory in which peers tell a context which of its links have news. A poll that finds
/// none therefore costs the same with any number of peers, and takes no lock.
///
/// Every access is sequentially consistent. A peer sets its bit and then loads `bell`, and the
/// context stores `bell` and then takes the bits, so the peer rings or the context sees the news.
struct Inbox {
  static constexpr std::uint32_t slots_in_word = 64;
  static constexpr std::uint32_t slots = 8192;

  /// The bit of `bell` which says that the program is polling, and so will take two-sided traffic
  /// itself. The other bits count the changes, and a peer rings at most once for each value.
  static constexpr std::uint64_t polling = 1;

  void mark(std::uint32_t slot) {
    news[slot / slots_in_word] |= std::uint64_t{1} << (slot % slots_in_word);
  }

  alignas(soft::cache_line) std::atomic<std::uint64_t> bell;
  alignas(soft::cache_line) std::array<std::atomic<std::uint64_t>, slots / slots_in_word> news;
};

}  // namespace cqrt::sim

#pragma once

#include <cstdint>
#include <span>

namespace cqrt::bench {

/// Fletcher's two sums, modulo 2^64. The second depends on where each word stands, so a part that
/// is left out, repeated or joined out of order changes the result.
struct Checksum {
  std::uint64_t words = 0;
  std::uint64_t sum = 0;
  std::uint64_t sum_of_sums = 0;

  bool operator==(const Checksum&) const = default;
};

Checksum checksum(std::span<const std::uint32_t> words);

/// The same through `tbb::parallel_reduce`, in the caller's arena.
Checksum checksum_in_parallel(std::span<const std::uint32_t> words);

}  // namespace cqrt::bench

#include "benchmarks/workload/checksum.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_reduce.h>

#include <cstddef>

namespace cqrt::bench {
namespace {

Checksum join(const Checksum& left, const Checksum& right) {
  return {.words = left.words + right.words,
          .sum = left.sum + right.sum,
          .sum_of_sums = left.sum_of_sums + left.sum * right.words + right.sum_of_sums};
}

}  // namespace

Checksum checksum(std::span<const std::uint32_t> words) {
  Checksum result{.words = words.size()};
  for (const std::uint32_t word : words) {
    result.sum += word;
    result.sum_of_sums += result.sum;
  }
  return result;
}

Checksum checksum_in_parallel(std::span<const std::uint32_t> words) {
  using Range = tbb::blocked_range<std::size_t>;
  constexpr std::size_t grain = 4096;  // 16 KiB, which takes longer than stealing it does.
  const auto extend = [words](const Range& range, const Checksum& before) {
    return join(before, checksum(words.subspan(range.begin(), range.size())));
  };
  return tbb::parallel_reduce(Range(0, words.size(), grain), Checksum{}, extend, join);
}

}  // namespace cqrt::bench

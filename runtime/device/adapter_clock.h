#pragma once

#include <chrono>
#include <cstdint>

namespace cqrt::detail {

/// The clock that an adapter stamps its completions by. Both are zero if it has none.
struct AdapterClock {
  std::uint64_t khz = 0;
  std::uint64_t mask = 0;  ///< The bits of a timestamp.
};

inline std::chrono::nanoseconds in_nanoseconds(std::uint64_t ticks, std::uint64_t khz) {
  constexpr std::uint64_t per_millisecond = 1'000'000;
  // In two parts, or the product would overflow after some hours.
  return std::chrono::nanoseconds(ticks / khz * per_millisecond +
                                  ticks % khz * per_millisecond / khz);
}

}  // namespace cqrt::detail

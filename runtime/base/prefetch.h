#pragma once

#include <cstddef>
#include <span>

#include "runtime/base/lists.h"

namespace cqrt::detail {

/// Asks for all of the cache lines at once, so that their misses overlap.
template <typename Element>
[[gnu::always_inline]] inline void prefetch(std::span<Element> elements) {
  const auto bytes = std::as_bytes(elements);
  for (std::size_t offset = 0; offset < bytes.size(); offset += cache_line) {
    __builtin_prefetch(&bytes[offset]);
  }
}

}  // namespace cqrt::detail

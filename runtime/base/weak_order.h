#pragma once

#include <atomic>

namespace cqrt::detail {

/// A fence for a place where x86-64 keeps the order by itself, and where an opaque call or an
/// atomic operation already holds the compiler to it. ThreadSanitizer does not take fences.
[[gnu::always_inline]] inline void fence_where_weak([[maybe_unused]] std::memory_order order) {
#if !defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
  std::atomic_thread_fence(order);
#endif
}

}  // namespace cqrt::detail

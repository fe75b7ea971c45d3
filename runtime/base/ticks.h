#pragma once

#include <cstdint>

#include "runtime/base/clock.h"

namespace cqrt::detail {

/// A reading of the CPU's own counter, which is common to all CPUs. It costs less than half of what
/// the Clock does, and so can be taken for every batch.
using Ticks = std::int64_t;

inline Ticks read_ticks() {
#if defined(__x86_64__) || defined(__i386__)
  return static_cast<Ticks>(__builtin_ia32_rdtsc());
#elif defined(__aarch64__)
  Ticks ticks = 0;
  asm volatile("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#else
  return Clock::now().time_since_epoch().count();
#endif
}

/// Measured against the Clock since the first call, which takes a millisecond.
double nanoseconds_per_tick();

}  // namespace cqrt::detail

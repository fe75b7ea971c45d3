#include "benchmarks/measure/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define CQRT_BENCH_COUNTS_ALLOCATIONS 0
#else
#define CQRT_BENCH_COUNTS_ALLOCATIONS 1
#endif

namespace cqrt::bench {
namespace {

// Without a meter, an allocation only reads `metering`, so other scenarios share no written line.
std::atomic<bool> metering = false;
std::atomic<std::uint64_t> allocations = 0;
thread_local bool included = false;

[[maybe_unused]] void* counted(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  if (included && metering.load(std::memory_order_relaxed)) ++allocations;
  return memory;
}

}  // namespace

AllocationMeter::AllocationMeter() : at_start_(allocations) { metering = true; }

AllocationMeter::~AllocationMeter() { metering = false; }

void AllocationMeter::include_this_thread() { included = true; }

void AllocationMeter::count_into(Sample& sample) const {
  if constexpr (CQRT_BENCH_COUNTS_ALLOCATIONS != 0) {
    sample.figures[figure::allocations] = static_cast<double>(allocations - at_start_);
  }
}

}  // namespace cqrt::bench

#if CQRT_BENCH_COUNTS_ALLOCATIONS
// The forms for arrays and for std::nothrow call these.
void* operator new(std::size_t size) {
  return cqrt::bench::counted(std::malloc(std::max<std::size_t>(size, 1)));
}

void* operator new(std::size_t size, std::align_val_t alignment) {
  const auto unit = static_cast<std::size_t>(alignment);
  const std::size_t whole_units = (std::max<std::size_t>(size, 1) + unit - 1) / unit * unit;
  return cqrt::bench::counted(whole_units < size ? nullptr : std::aligned_alloc(unit, whole_units));
}

// Not inlined, or g++ would take the `free` for a mismatch with `new`.
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t, std::align_val_t) noexcept {
  std::free(memory);
}
#endif

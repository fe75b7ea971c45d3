#include "tests/support/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {

thread_local std::uint64_t allocations = 0;
thread_local int allowed = cqrt::test::any_number;
std::atomic<bool> refusing = false;
std::atomic<unsigned> refusals = 0;

}  // namespace

namespace cqrt::test {

std::uint64_t allocations_of_this_thread() { return allocations; }
void allow_allocations(int count) { allowed = count; }
void refuse_allocations_on_every_thread(bool refuse) { refusing = refuse; }
unsigned refusals_on_every_thread() { return refusals; }

}  // namespace cqrt::test

void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  ++allocations;
  // Relaxed: ordering here would hide races from ThreadSanitizer.
  if (refusing.load(std::memory_order_relaxed)) {
    ++refusals;
    return nullptr;
  }
  if (allowed == 0) return nullptr;
  if (allowed > 0) --allowed;
  return std::malloc(std::max<std::size_t>(size, 1));
}

void* operator new(std::size_t size) {
  if (void* const memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, const std::nothrow_t&) noexcept { std::free(memory); }

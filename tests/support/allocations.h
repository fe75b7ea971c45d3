#pragma once

// A test that links this has `operator new` replaced, so that it can count and refuse allocations.

#include <cstdint>

namespace cqrt::test {

std::uint64_t allocations_of_this_thread();

inline constexpr int any_number = -1;
/// The calling thread's allocations fail after `count` more.
void allow_allocations(int count);

void refuse_allocations_on_every_thread(bool refuse);
/// How many allocations that call has made fail.
unsigned refusals_on_every_thread();

}  // namespace cqrt::test

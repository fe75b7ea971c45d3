#pragma once

// A program that links this has `operator new` replaced, except under a sanitizer.

#include <cstdint>

#include "benchmarks/measure/result.h"

namespace cqrt::bench {

/// Counts the calls of `operator new` on the threads that serve requests. Others allocate by the
/// clock or for a reader of the statistics, which says nothing about a request.
///
/// Thread: one owner. Lifetime: only one may exist at a time.
class AllocationMeter {
 public:
  AllocationMeter();
  AllocationMeter(const AllocationMeter&) = delete;
  AllocationMeter& operator=(const AllocationMeter&) = delete;
  ~AllocationMeter();

  /// Every meter from now on counts the calling thread.
  static void include_this_thread();

  /// Gives `sample` the count since the meter was made, unless a sanitizer has the allocator.
  void count_into(Sample& sample) const;

 private:
  std::uint64_t at_start_;
};

}  // namespace cqrt::bench

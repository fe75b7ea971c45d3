#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "benchmarks/measure/clock.h"

namespace cqrt::bench {

/// When completions were handled, from the start of a load. A counter that rises once a batch moves
/// in steps too large for a window of milliseconds, and a thread that sampled it would have to take
/// a CPU from the subject. So the handlers record their batches, each spread over the time it took.
///
/// Thread: one at a time.
class Timeline {
 public:
  static constexpr Duration step = std::chrono::microseconds(100);

  /// Records nothing after `length`.
  explicit Timeline(Duration length) : completions_(length / step) {}

  /// The times count from the start of the load.
  void record(Duration begin, Duration end, std::uint64_t completions);
  /// Adds a timeline of the same length.
  void merge(const Timeline& other);

  /// The end of the first `window` in which the rate was at least `mpps`, if there was one.
  [[nodiscard]] std::optional<Duration> time_to_reach(double mpps, Duration window) const;

 private:
  std::vector<double> completions_;  // In each step.
};

}  // namespace cqrt::bench

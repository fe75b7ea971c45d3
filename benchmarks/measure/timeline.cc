#include "benchmarks/measure/timeline.h"

#include <algorithm>
#include <cstddef>

namespace cqrt::bench {

void Timeline::record(Duration begin, Duration end, std::uint64_t completions) {
  end = std::max(end, begin + Duration(1));
  const double rate = static_cast<double>(completions) / in_seconds(end - begin);
  for (auto index = begin / step; index < std::ssize(completions_) && index * step < end; ++index) {
    const Duration overlap = std::min(end, (index + 1) * step) - std::max(begin, index * step);
    completions_[index] += rate * in_seconds(overlap);
  }
}

void Timeline::merge(const Timeline& other) {
  for (std::size_t index = 0; index < completions_.size(); ++index) {
    completions_[index] += other.completions_.at(index);
  }
}

std::optional<Duration> Timeline::time_to_reach(double mpps, Duration window) const {
  const std::int64_t steps = window / step;
  const double needed = mpps * in_microseconds(steps * step);
  double in_window = 0;
  for (std::int64_t index = 0; index < std::ssize(completions_); ++index) {
    in_window += completions_[index];
    if (index >= steps) in_window -= completions_[index - steps];
    if (in_window >= needed) return (index + 1) * step;
  }
  return std::nullopt;
}

}  // namespace cqrt::bench

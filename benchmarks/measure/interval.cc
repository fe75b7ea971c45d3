#include "benchmarks/measure/interval.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <numeric>

namespace cqrt::bench {
namespace {

/// The chance that five values, the usual number, all fall on a given side of the median.
constexpr double risk = 1.0 / 32;
constexpr std::size_t fewest_for_ranks = 5;

/// The sign test's interval, which assumes nothing of the noise and ignores how far off an outlier
/// is. The number of values below the median is binomial.
Interval from_ranks(const std::vector<double>& sorted) {
  const std::size_t count = sorted.size();
  double exactly = std::pow(0.5, static_cast<double>(count));
  double at_most = exactly;
  std::size_t dropped = 0;
  for (; exactly > 0; ++dropped) {
    exactly *= static_cast<double>(count - dropped) / static_cast<double>(dropped + 1);
    at_most += exactly;
    if (at_most > risk) break;
  }
  return {sorted[dropped], sorted[count - 1 - dropped]};
}

/// Student's 95% interval, for two to four values. Even their whole range would miss the median too
/// often, so this has to assume normal noise. It is always wider than that range.
Interval from_deviation(const std::vector<double>& values) {
  constexpr std::array student{12.706, 4.303, 3.182};
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  const double margin = student.at(values.size() - 2) * std::sqrt(squares / (count - 1) / count);
  if (!std::isfinite(margin)) return {};
  return {mean - margin, mean + margin};
}

}  // namespace

Interval interval_of(std::vector<double> values, Scale scale) {
  const auto is_nan = [](double value) { return std::isnan(value); };
  if (values.size() < 2 || std::any_of(values.begin(), values.end(), is_nan)) return {};
  std::sort(values.begin(), values.end());
  if (values.size() >= fewest_for_ranks) return from_ranks(values);
  if (values.front() == values.back()) return {values.front(), values.back()};

  if (scale == Scale::ratio && values.front() > 0) {
    for (double& value : values) value = std::log(value);
    const Interval logarithms = from_deviation(values);
    return {std::exp(logarithms.low), std::exp(logarithms.high)};
  }
  Interval interval = from_deviation(values);
  if (scale != Scale::difference) interval.low = std::max(interval.low, 0.0);
  return interval;
}

}  // namespace cqrt::bench

#pragma once

#include <limits>
#include <vector>

namespace cqrt::bench {

/// Where a true value may be. By default, anywhere.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool operator==(const Interval&) const = default;
};

/// What kind of number was measured.
enum class Scale {
  difference,  ///< It may have either sign.
  amount,      ///< It is never negative.
  ratio,       ///< Nor is this, and half is as far from 1 as double is.
};

/// For the median of what `values` are independent samples of. The chance that the median lies
/// beyond a given end is at most 1 in 32. One value, or any that is not a number, bounds nothing.
Interval interval_of(std::vector<double> values, Scale scale);

}  // namespace cqrt::bench

#pragma once

// The bar that shows how a core or a worker has spent the interval.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>

#include "cli/top/line.h"
#include "cli/top/report.h"

namespace cqrt::top {

struct Phase {
  const char* name;
  const char* unicode;
  const char* ascii;
  Style style;

  void add_marks(Line& line, std::size_t count, Look look) const {
    std::string marks;
    for (; count != 0; --count) marks += look.unicode ? unicode : ascii;
    line.add(marks, style);
  }
};

inline constexpr Phase working{"working", "█", "#", Style::working};
inline constexpr Phase spinning{"spinning", "▒", "+", Style::spinning};
inline constexpr Phase asleep{"asleep", "·", ".", Style::dim};

/// `rest` stands for the time asleep.
inline void add_time_bar(Line& line, TimeShares time, std::size_t width, Look look,
                         const Phase& rest = asleep) {
  const auto marks = [width](double share) {
    const double count = std::round(share * static_cast<double>(width));
    return std::min(static_cast<std::size_t>(count), width);
  };
  const std::size_t awake = marks(time.working + time.spinning);
  working.add_marks(line, marks(time.working), look);
  spinning.add_marks(line, awake - marks(time.working), look);
  rest.add_marks(line, width - awake, look);
}

}  // namespace cqrt::top

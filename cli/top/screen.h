#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <vector>

#include "cli/top/line.h"
#include "cli/top/report.h"

namespace cqrt::top {

constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

struct View {
  std::size_t width = 100;
  std::size_t height = unlimited;  ///< With a limit, the last line lists the keys.
  Look look{};
  Order order = Order::rate;
  std::size_t queue_limit = unlimited;
  std::string trouble{};  ///< Why the report is old, or why there is none.
};

using Lines = std::vector<Line>;

/// No line is wider than the view, and there are no more than its height. `report` may be null.
Lines draw_screen(const Report* report, const View& view);

}  // namespace cqrt::top

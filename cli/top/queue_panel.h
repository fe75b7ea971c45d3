#pragma once

#include "cli/top/screen.h"

namespace cqrt::top {

/// The first queues in the view's order, and below them the most delayed, if any is not among them.
Lines draw_queues(const Report& report, const View& view, std::size_t height);

}  // namespace cqrt::top

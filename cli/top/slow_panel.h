#pragma once

#include "cli/top/screen.h"

namespace cqrt::top {

/// The latest slow calls. It is empty if there are none, or without room for one.
Lines draw_slow_calls(const Report& report, const View& view, std::size_t height);

}  // namespace cqrt::top

#pragma once

#include "cli/top/screen.h"

namespace cqrt::top {

/// A bar for each core, and a line for each stuck callback. Cores that do not fit a line each are
/// drawn side by side; if that is not enough, those with a stuck callback come first, and then the
/// busiest.
Lines draw_cores(const Report& report, const View& view, std::size_t height);

}  // namespace cqrt::top

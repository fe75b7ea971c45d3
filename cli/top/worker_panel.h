#pragma once

#include "cli/top/screen.h"

namespace cqrt::top {

/// A bar for each worker, or for the busiest if there are too many. It is empty without workers, or
/// without room for one.
Lines draw_workers(const Report& report, const View& view, std::size_t height);

}  // namespace cqrt::top

#pragma once

#include "cli/top/screen.h"

namespace cqrt::top {

/// A line for each SRQ, the emptiest first, and then the busiest endpoints of all shared queues.
/// Those that make no progress come first.
Lines draw_connections(const Report& report, const View& view, std::size_t height);

}  // namespace cqrt::top

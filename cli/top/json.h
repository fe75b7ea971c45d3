#pragma once

#include <cstddef>
#include <iosfwd>

#include "cli/top/report.h"

namespace cqrt::top {

/// One object, in ASCII, with the first `limit` queues. Its field names are promised for good.
void write_json(std::ostream& out, const Report& report, Order order, std::size_t limit);

}  // namespace cqrt::top

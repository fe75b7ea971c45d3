#pragma once

#include <iosfwd>

#include "benchmarks/measure/result.h"

namespace cqrt::bench {

/// One object, whose fields json.cc describes.
void print_json(const Report& report, std::ostream& out);

}  // namespace cqrt::bench

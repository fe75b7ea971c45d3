#pragma once

#include <string>
#include <vector>

#include "affinity/topology.h"
#include "runtime/config/plan.h"

namespace cqrt::detail {

/// What will work but cost speed, each with its cure.
std::vector<std::string> warnings_about(const affinity::Topology& topology, const Config& config,
                                        const Plan& plan);

}  // namespace cqrt::detail

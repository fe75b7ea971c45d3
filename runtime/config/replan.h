#pragma once

#include <cqrt/config.h>

#include "affinity/topology.h"
#include "runtime/config/plan.h"

namespace cqrt::detail {

/// The plan that was made for `running`, with the same threads and the settings of `wanted`. Throws
/// an Error that lists each fault of `wanted`, and each key in which it differs from `running`
/// although that needs a restart.
Plan replan(const affinity::Topology& topology, const Config& running, Plan plan,
            const Config& wanted);

}  // namespace cqrt::detail

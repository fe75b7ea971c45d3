#pragma once

#include <cqrt/config.h>

#include "affinity/topology.h"

namespace cqrt::detail {

/// The machine with those CPUs allowed that the config's `allowed_cpus` stands for.
affinity::Topology with_allowed_cpus(affinity::Topology machine, const Config& config);

}  // namespace cqrt::detail

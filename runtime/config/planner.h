#pragma once

#include <cqrt/config.h>

#include <string>
#include <vector>

#include "affinity/interrupts.h"
#include "affinity/topology.h"
#include "runtime/config/plan.h"

namespace cqrt::detail {

/// Decides where every thread goes. It looks at nothing but its arguments. Throws an Error that
/// lists every fault of the config, on this machine or on any.
Plan make_plan(const affinity::Topology& machine, const Config& config);

/// Sets what decides how a core works, and not where.
void tune(CorePlan& core, const Config& config, const CoreConfig& entry = {});

/// The completion vector of each core on a device that has one of `routes` for each vector. Throws
/// Error, with the range, if the config names a vector that the device lacks.
std::vector<unsigned> plan_vectors(const affinity::Topology& topology, const Config& config,
                                   const Plan& plan, const std::string& device,
                                   const std::vector<affinity::VectorRoute>& routes);

}  // namespace cqrt::detail

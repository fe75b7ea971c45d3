#pragma once

#include "affinity/topology.h"

namespace cqrt::affinity {

/// This machine as the process may use it. Throws std::system_error if it cannot be read.
Topology read_host();

}  // namespace cqrt::affinity

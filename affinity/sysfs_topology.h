#pragma once

// This machine straight from the kernel, for when hwloc has been told to look elsewhere. `root` is
// put before every path, so that tests can supply the files.

#include <string>
#include <vector>

#include "affinity/topology.h"

namespace cqrt::affinity {

/// By rising number. Empty if sysfs does not say.
std::vector<unsigned> read_online_cpus(const std::string& root = {});

/// The CPUs and NUMA nodes, and no devices. Throws std::system_error if sysfs lists no CPU.
Topology read_sysfs_topology(const std::string& root = {});

}  // namespace cqrt::affinity

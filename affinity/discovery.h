#pragma once

// From hwloc to a Topology. Failures are thrown as std::system_error or std::invalid_argument.

#include <memory>
#include <string>

#include "affinity/topology.h"

struct hwloc_topology;

namespace cqrt::affinity {

using HwlocHandle = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)>;

/// This machine's CPUs and NUMA nodes, whatever hwloc's environment variables say, and no devices.
/// It includes those that the process may not use, and leaves it to the caller to mark them.
Topology discover_this_machine();

/// Another machine, from the path of an lstopo XML file or an hwloc synthetic description.
/// Its allowed CPUs are those that the file gives, and there is no quota.
/// An error quotes `description` as it is, so make its text printable before you show it.
Topology describe_machine(const std::string& description);

}  // namespace cqrt::affinity

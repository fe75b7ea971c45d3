#pragma once

#include <string>
#include <vector>

#include "affinity/topology.h"

namespace cqrt::affinity {

/// IBV_PORT_ACTIVE, which sysfs writes as "4: ACTIVE".
inline constexpr int active_port_state = 4;

/// An RDMA device's ports as sysfs shows them, with the network interfaces of this namespace that
/// run on each. `root` is put before every path, so that tests can supply the files.
std::vector<Port> read_ports(const std::string& device, const std::string& root = {});

}  // namespace cqrt::affinity

#pragma once

// Machines that are not at hand, as lstopo would write them.

#include <string>

#include "affinity/topology.h"

namespace cqrt::test {

/// Node 0 has CPUs 0-7 and mlx5_0, node 1 has CPUs 8-15 and mlx5_1. CPU n + 16 is n's sibling.
std::string two_socket_xeon();
/// Two sockets of four nodes. A node has two L3 caches of four cores, and CPU n + 64 is n's
/// sibling. mlx5_0 is on node 5, whose cores are 40-47.
std::string eight_node_epyc();
/// Four efficiency cores on CPUs 0-3, then four performance cores with SMT on 4-11.
std::string hybrid_desktop();
/// Only CPUs 0-1, 4, 6-7 (node 0) and 12-13 (node 1) are online. 2n + 1 is 2n's sibling.
std::string machine_with_gaps();
/// Node 0 has CPUs 0-3, node 1 has 4-7, and node 2, which is nearer to 1, has mlx5_0 and no CPU.
std::string machine_with_a_cpuless_node();
/// One package of four L3 caches with six CPUs each. 2n + 1 is 2n's sibling. CPUs 6-11 are on node
/// 1 and 12-17 on node 2. The other two nodes have no memory and are left out, and mlx5_0 is beside
/// CPUs 18-23. With `traces`, the file keeps those nodes' numbers, which are 7 and 5.
std::string machine_with_memoryless_nodes(bool traces = false);

/// As `lstopo --disallowed` writes it in a cgroup that has only those CPUs.
std::string with_allowed_set(std::string xml, const std::string& hwloc_mask);

affinity::Topology from_xml(const std::string& xml);

/// As under taskset or a cpuset.
affinity::Topology allowing(const std::string& cpus, affinity::Topology topology);

}  // namespace cqrt::test

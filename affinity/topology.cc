#include "affinity/topology.h"

#include <algorithm>
#include <limits>

#include "affinity/device_name.h"

namespace cqrt::affinity {

const Cpu* Topology::find_cpu(unsigned id) const {
  const auto found =
      std::partition_point(cpus.begin(), cpus.end(), [id](const Cpu& cpu) { return cpu.id < id; });
  return found != cpus.end() && found->id == id ? &*found : nullptr;
}

const Adapter* Topology::find_adapter(std::string_view name) const {
  return find_device(adapters, name).adapter;
}

std::vector<unsigned> Topology::allowed_cpus() const {
  std::vector<unsigned> ids;
  for (const Cpu& cpu : cpus) {
    if (cpu.allowed) ids.push_back(cpu.id);
  }
  return ids;
}

std::vector<unsigned> Topology::cpuset() const {
  std::vector<unsigned> ids;
  for (const Cpu& cpu : cpus) {
    if (cpu.allowed || cpu.left_out) ids.push_back(cpu.id);
  }
  return ids;
}

std::vector<unsigned> Topology::cpus_of_node(unsigned numa) const {
  std::vector<unsigned> ids;
  for (const Cpu& cpu : cpus) {
    if (cpu.numa == numa) ids.push_back(cpu.id);
  }
  return ids;
}

unsigned Topology::distance(const std::vector<unsigned>& from, unsigned to) const {
  if (from.empty()) return 0;
  unsigned nearest = 255;  // ACPI's "unreachable".
  for (const NumaNode& node : nodes) {
    if (std::find(from.begin(), from.end(), node.id) == from.end()) continue;
    if (const auto found = node.distances.find(to); found != node.distances.end()) {
      nearest = std::min(nearest, found->second);
    }
  }
  return nearest;
}

std::vector<unsigned> Topology::home_nodes(const Adapter& adapter) const {
  std::vector<unsigned> home;
  if (adapter.nodes.empty()) return home;
  unsigned nearest = std::numeric_limits<unsigned>::max();
  for (const NumaNode& node : nodes) {
    const unsigned away = distance(adapter.nodes, node.id);
    if (away > nearest || cpus_of_node(node.id).empty()) continue;
    if (away < nearest) home.clear();
    nearest = away;
    home.push_back(node.id);
  }
  return home;
}

}  // namespace cqrt::affinity

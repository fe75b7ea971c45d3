#include "affinity/sysfs_topology.h"

#include <algorithm>
#include <cerrno>
#include <functional>
#include <map>
#include <optional>
#include <system_error>

#include "affinity/cpu_list.h"
#include "affinity/kernel_files.h"

namespace cqrt::affinity {
namespace {

std::vector<unsigned> read_list(const std::string& path) {
  return parse_cpu_list(read_text(path)).cpus;
}

std::vector<unsigned> read_mask(const std::string& path) {
  return parse_cpu_list("0x" + read_text(path)).cpus;
}

std::optional<unsigned> lowest_in(const std::string& mask_path) {
  const std::vector<unsigned> cpus = read_mask(mask_path);
  return cpus.empty() ? std::nullopt : std::optional(cpus.front());
}

std::string folder_of(unsigned cpu, const std::string& root) {
  return root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
}

std::optional<unsigned> l3_of(const std::string& cpu_folder) {
  const std::string caches = cpu_folder + "/cache/";
  for (const std::string& index : list_directory(caches)) {
    if (read_number(caches + index + "/level") == 3) {
      return lowest_in(caches + index + "/shared_cpu_map");
    }
  }
  return {};
}

Cpu read_cpu(unsigned id, const std::string& root) {
  const std::string folder = folder_of(id, root);
  const unsigned package = lowest_in(folder + "/topology/core_siblings").value_or(0);
  const std::optional<unsigned> l3 = l3_of(folder);
  return {.id = id,
          .physical = lowest_in(folder + "/topology/thread_siblings").value_or(id),
          .cache = l3.value_or(package),
          .package = package,
          .has_l3 = l3.has_value()};
}

/// Intel's efficiency cores have a PMU of their own, and other hybrid CPUs differ in capacity.
void rank_kinds(std::vector<Cpu>& cpus, const std::string& root) {
  const std::vector<unsigned> atoms = read_list(root + "/sys/devices/cpu_atom/cpus");
  std::vector<long long> speeds;
  for (const Cpu& cpu : cpus) {
    if (atoms.empty()) {
      speeds.push_back(read_number(folder_of(cpu.id, root) + "/cpu_capacity").value_or(0));
    } else {
      speeds.push_back(std::binary_search(atoms.begin(), atoms.end(), cpu.id) ? 0 : 1);
    }
  }
  // Cores of one kind differ a little in capacity, so a new kind starts a tenth below the last.
  std::map<long long, unsigned, std::greater<>> slowness;
  for (const long long speed : speeds) slowness[speed] = 0;
  long long top = slowness.begin()->first;
  unsigned kind = 0;
  for (auto& [speed, rank] : slowness) {
    if (speed * 10 < top * 9) {
      top = speed;
      ++kind;
    }
    rank = kind;
  }
  for (std::size_t index = 0; index < cpus.size(); ++index) {
    cpus[index].slowness = slowness[speeds[index]];
  }
}

void read_nodes(Topology& topology, const std::string& root) {
  const std::string nodes = root + "/sys/devices/system/node/";
  std::vector<unsigned> ids = read_list(nodes + "online");
  if (ids.empty()) ids = {0};  // A kernel without NUMA.
  for (Cpu& cpu : topology.cpus) cpu.numa = ids.front();
  for (const unsigned id : ids) {
    const std::string folder = nodes + "node" + std::to_string(id);
    const std::vector<unsigned> members = read_mask(folder + "/cpumap");
    for (Cpu& cpu : topology.cpus) {
      if (std::binary_search(members.begin(), members.end(), cpu.id)) cpu.numa = id;
    }
    // One figure for each node that is online, in their order.
    const std::string text = read_text(folder + "/distance");
    const std::vector<std::string_view> figures = split(text, ' ');
    NumaNode& node = topology.nodes.emplace_back(NumaNode{.id = id});
    for (std::size_t index = 0; index < ids.size(); ++index) {
      const auto figure = leading_number(index < figures.size() ? figures[index] : "");
      node.distances[ids[index]] =
          static_cast<unsigned>(figure.value_or(ids[index] == id ? 10 : 20));
    }
  }
}

}  // namespace

std::vector<unsigned> read_online_cpus(const std::string& root) {
  return read_list(root + "/sys/devices/system/cpu/online");
}

Topology read_sysfs_topology(const std::string& root) {
  Topology topology;
  for (const unsigned id : read_online_cpus(root)) topology.cpus.push_back(read_cpu(id, root));
  if (topology.cpus.empty()) {
    throw std::system_error(ENOENT, std::generic_category(), "/sys/devices/system/cpu/online");
  }
  rank_kinds(topology.cpus, root);
  read_nodes(topology, root);
  return topology;
}

}  // namespace cqrt::affinity

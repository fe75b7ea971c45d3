#include "affinity/discovery.h"

#include <fmt/format.h>
#include <hwloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <tuple>

#include "affinity/cpu_list.h"

namespace cqrt::affinity {
namespace {

HwlocHandle new_handle() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) {
    throw std::system_error(errno, std::generic_category(), "hwloc_topology_init");
  }
  return {machine, hwloc_topology_destroy};
}

std::vector<hwloc_obj_t> objects(hwloc_topology_t machine, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> found;
  for (hwloc_obj_t object = nullptr;
       (object = hwloc_get_next_obj_by_type(machine, type, object)) != nullptr;) {
    found.push_back(object);
  }
  return found;
}

/// The lowest CPU number in the part of that type that holds `cpu`.
std::optional<unsigned> part_of(hwloc_topology_t machine, hwloc_obj_type_t type, hwloc_obj_t cpu) {
  const hwloc_obj* part = hwloc_get_ancestor_obj_by_type(machine, type, cpu);
  if (part == nullptr) return {};
  return static_cast<unsigned>(hwloc_bitmap_first(part->cpuset));
}

/// hwloc also gives a memory-only node (HBM, CXL) the CPUs that are near it. The kernel's node for
/// a CPU is the plain one that is closest, and it numbers those first.
unsigned node_of(const std::vector<hwloc_obj_t>& nodes, unsigned cpu) {
  const auto rank = [cpu](const hwloc_obj* node) {
    const bool holds = hwloc_bitmap_isset(node->cpuset, cpu) != 0;
    const bool special = node->subtype != nullptr && std::string_view(node->subtype) != "DRAM";
    return std::tuple(!holds, special, holds ? hwloc_bitmap_weight(node->cpuset) : 0,
                      node->os_index);
  };
  const auto best = std::min_element(nodes.begin(), nodes.end(),
                                     [&](auto* a, auto* b) { return rank(a) < rank(b); });
  return (*best)->os_index;
}

unsigned slowness_of(hwloc_topology_t machine, const hwloc_obj* cpu) {
  const int kind = hwloc_cpukinds_get_by_cpuset(machine, cpu->cpuset, 0);
  int efficiency = -1;  // Rises with performance; stays negative if the kinds cannot be ranked.
  if (kind >= 0) {
    hwloc_cpukinds_get_info(machine, static_cast<unsigned>(kind), nullptr, &efficiency, nullptr,
                            nullptr, 0);
  }
  if (efficiency < 0) return 0;
  return static_cast<unsigned>(hwloc_cpukinds_get_nr(machine, 0) - 1 - efficiency);
}

unsigned guess_distance(hwloc_topology_t machine, hwloc_obj_t from, hwloc_obj_t to) {
  if (from == to) return 10;
  if (hwloc_bitmap_intersects(from->cpuset, to->cpuset) != 0) return 11;
  const hwloc_obj* package = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_PACKAGE, from);
  const bool same_package =
      package != nullptr && hwloc_bitmap_intersects(package->cpuset, to->cpuset) != 0;
  return same_package ? 12 : 20;
}

std::vector<NumaNode> read_nodes(hwloc_topology_t machine, const std::vector<hwloc_obj_t>& nodes) {
  unsigned matrices = 1;
  hwloc_distances_s* matrix = nullptr;
  hwloc_distances_get_by_type(machine, HWLOC_OBJ_NUMANODE, &matrices, &matrix,
                              HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  std::vector<NumaNode> result;
  for (hwloc_obj_t from : nodes) {
    NumaNode& node = result.emplace_back(NumaNode{.id = from->os_index});
    for (hwloc_obj_t to : nodes) {
      hwloc_uint64_t there = 0;
      hwloc_uint64_t back = 0;
      const bool measured = matrix != nullptr &&
                            hwloc_distances_obj_pair_values(matrix, from, to, &there, &back) == 0;
      node.distances[to->os_index] =
          measured ? static_cast<unsigned>(there) : guess_distance(machine, from, to);
    }
  }
  if (matrix != nullptr) hwloc_distances_release(machine, matrix);
  std::sort(result.begin(), result.end(), [](auto& a, auto& b) { return a.id < b.id; });
  return result;
}

std::vector<Adapter> described_adapters(hwloc_topology_t machine,
                                        const std::vector<hwloc_obj_t>& nodes) {
  std::vector<Adapter> adapters;
  for (hwloc_obj_t device : objects(machine, HWLOC_OBJ_OS_DEVICE)) {
    if (device->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS || device->name == nullptr) {
      continue;
    }
    Adapter& adapter = adapters.emplace_back(Adapter{.name = device->name});
    const hwloc_obj* holder = hwloc_get_non_io_ancestor_obj(machine, device);
    if (holder->parent == nullptr && nodes.size() > 1) continue;  // Attached to the whole machine.
    for (const hwloc_obj* node : nodes) {
      if (hwloc_bitmap_isset(holder->nodeset, node->os_index) != 0) {
        adapter.nodes.push_back(node->os_index);
      }
    }
  }
  return adapters;
}

/// How many CPUs a synthetic description asks for, since hwloc would try to build any number.
double synthetic_size(std::string_view description) {
  double size = 1;
  int brackets = 0;
  char before = ' ';
  for (std::size_t at = 0; at < description.size(); before = description[at++]) {
    const char next = description[at];
    if (next == '(' || next == '[') ++brackets;
    if (next == ')' || next == ']') --brackets;
    if (brackets == 0 && (before == ':' || before == ' ') && next >= '0' && next <= '9') {
      size *= static_cast<double>(std::strtoul(description.data() + at, nullptr, 0));
    }
  }
  return size;
}

}  // namespace

HwlocHandle discover_this_machine() {
  HwlocHandle machine = new_handle();
  // The x86 backend would move the host's thread to each CPU in turn.
  hwloc_topology_set_components(machine.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  // IS_THISSYSTEM: binding stays real where a job launcher supplies HWLOC_XMLFILE.
  hwloc_topology_set_flags(
      machine.get(), HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED | HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM);
  for (const auto unused : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE}) {
    hwloc_topology_set_type_filter(machine.get(), unused, HWLOC_TYPE_FILTER_KEEP_NONE);
  }
  if (hwloc_topology_load(machine.get()) != 0) {
    throw std::system_error(errno, std::generic_category(), "hwloc_topology_load");
  }
  return machine;
}

Topology to_topology(hwloc_topology* machine) {
  Topology topology;
  const std::vector<hwloc_obj_t> nodes = objects(machine, HWLOC_OBJ_NUMANODE);
  for (hwloc_obj_t cpu : objects(machine, HWLOC_OBJ_PU)) {
    if (cpu->os_index >= max_cpus) continue;
    const unsigned package = part_of(machine, HWLOC_OBJ_PACKAGE, cpu).value_or(0);
    const std::optional<unsigned> l3 = part_of(machine, HWLOC_OBJ_L3CACHE, cpu);
    topology.cpus.push_back({
        .id = cpu->os_index,
        .physical = part_of(machine, HWLOC_OBJ_CORE, cpu).value_or(cpu->os_index),
        .cache = l3.value_or(package),
        .package = package,
        .numa = node_of(nodes, cpu->os_index),
        .slowness = slowness_of(machine, cpu),
        .has_l3 = l3.has_value(),
    });
  }
  std::sort(topology.cpus.begin(), topology.cpus.end(),
            [](const Cpu& a, const Cpu& b) { return a.id < b.id; });
  topology.nodes = read_nodes(machine, nodes);
  topology.adapters = described_adapters(machine, nodes);
  topology.lists_adapters = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_OS_DEVICE) > 0;
  return topology;
}

Topology describe_machine(const std::string& description) {
  const auto refuse = [&](std::string_view why) {
    return std::invalid_argument(fmt::format("topology '{}' {}", description, why));
  };
  const HwlocHandle machine = new_handle();
  hwloc_topology_set_flags(machine.get(), HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_io_types_filter(machine.get(), HWLOC_TYPE_FILTER_KEEP_IMPORTANT);

  if (struct stat file{}; stat(description.c_str(), &file) == 0) {
    if (S_ISDIR(file.st_mode) || hwloc_topology_set_xml(machine.get(), description.c_str()) != 0 ||
        hwloc_topology_load(machine.get()) != 0) {
      throw refuse("cannot be read as hwloc XML; make the file with `lstopo machine.xml`");
    }
  } else if (synthetic_size(description) > max_cpus) {
    throw refuse(fmt::format("has more than {} CPUs, which is Linux's limit", max_cpus));
  } else if (hwloc_topology_set_synthetic(machine.get(), description.c_str()) != 0 ||
             hwloc_topology_load(machine.get()) != 0) {
    throw refuse(
        "is neither a file nor a synthetic description; give the XML from `lstopo machine.xml`, "
        "or a description like 'package:2 numa:1 l3:1 core:8 pu:2'");
  }
  Topology topology = to_topology(machine.get());
  if (topology.cpus.empty()) throw refuse(fmt::format("has no CPU numbered below {}", max_cpus));
  return topology;
}

}  // namespace cqrt::affinity

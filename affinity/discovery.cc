#include "affinity/discovery.h"

#include <fmt/format.h>
#include <hwloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <tuple>

#include "affinity/cpu_list.h"
#include "affinity/kernel_files.h"
#include "affinity/ports.h"
#include "affinity/sysfs_topology.h"
#include "affinity/xml_version.h"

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

/// A NUMA node. Its `object` is the node itself or, for one that the description leaves out, the
/// largest part of the machine that is on no other.
struct Node {
  unsigned id;
  hwloc_obj_t object;

  [[nodiscard]] bool listed() const { return object->type == HWLOC_OBJ_NUMANODE; }
};

/// No cgroup may use a node that has no memory, so plain `lstopo` leaves it out and keeps its CPUs.
std::vector<Node> find_nodes(hwloc_topology_t machine) {
  std::vector<Node> nodes;
  for (hwloc_obj_t node : objects(machine, HWLOC_OBJ_NUMANODE)) {
    nodes.push_back({node->os_index, node});
  }
  const auto on_a_node = [&](const hwloc_obj* part) {
    return std::ranges::any_of(nodes, [part](const Node& node) {
      return hwloc_bitmap_intersects(node.object->cpuset, part->cpuset) != 0;
    });
  };
  const auto is_taken = [&](unsigned id) {
    return std::ranges::find(nodes, id, &Node::id) != nodes.end();
  };
  for (hwloc_obj_t part : objects(machine, HWLOC_OBJ_PU)) {
    if (on_a_node(part)) continue;
    while (part->parent != nullptr && part->type != HWLOC_OBJ_PACKAGE && !on_a_node(part->parent)) {
      part = part->parent;
    }
    // The part may still hold its node's number. If not, the lowest that is free is the likeliest.
    int kept = hwloc_bitmap_first(part->complete_nodeset);
    while (kept >= 0 && is_taken(kept)) kept = hwloc_bitmap_next(part->complete_nodeset, kept);
    auto id = static_cast<unsigned>(std::max(kept, 0));
    while (is_taken(id)) ++id;
    nodes.push_back({id, part});
  }
  return nodes;
}

/// hwloc also gives a memory-only node (HBM, CXL) the CPUs that are near it. The kernel's node for
/// a CPU is the plain one that is closest, and it numbers those first.
unsigned node_of(const std::vector<Node>& nodes, unsigned cpu) {
  const auto rank = [cpu](const Node& node) {
    const hwloc_obj& object = *node.object;
    const bool holds = hwloc_bitmap_isset(object.cpuset, cpu) != 0;
    const bool special = object.subtype != nullptr && std::string_view(object.subtype) != "DRAM";
    return std::tuple(!holds, special, holds ? hwloc_bitmap_weight(object.cpuset) : 0, node.id);
  };
  return std::ranges::min(nodes, {}, rank).id;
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

std::vector<NumaNode> read_nodes(hwloc_topology_t machine, const std::vector<Node>& nodes) {
  unsigned matrices = 1;
  hwloc_distances_s* matrix = nullptr;
  hwloc_distances_get_by_type(machine, HWLOC_OBJ_NUMANODE, &matrices, &matrix,
                              HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
  std::vector<NumaNode> result;
  for (const Node& from : nodes) {
    NumaNode& node = result.emplace_back(NumaNode{
        .id = from.id,
        .number_guessed =
            !from.listed() && hwloc_bitmap_isset(from.object->complete_nodeset, from.id) == 0});
    for (const Node& to : nodes) {
      hwloc_uint64_t there = 0;
      hwloc_uint64_t back = 0;
      const bool measured =
          matrix != nullptr &&
          hwloc_distances_obj_pair_values(matrix, from.object, to.object, &there, &back) == 0;
      node.distances[to.id] =
          measured ? static_cast<unsigned>(there) : guess_distance(machine, from.object, to.object);
    }
  }
  if (matrix != nullptr) hwloc_distances_release(machine, matrix);
  std::sort(result.begin(), result.end(), [](auto& a, auto& b) { return a.id < b.id; });
  return result;
}

std::optional<long long> number_in(hwloc_obj_t object, const std::string& key) {
  const char* value = hwloc_obj_get_info_by_name(object, key.c_str());
  return value == nullptr ? std::nullopt : leading_number(value);
}

/// A description has the interfaces that share the device's PCI function, and no VLANs or bonds.
std::vector<Port> described_ports(hwloc_obj_t device) {
  std::vector<Port> ports;
  for (unsigned number = 1;
       const auto state = number_in(device, fmt::format("Port{}State", number)); ++number) {
    ports.push_back({.number = number, .active = state == active_port_state});
  }
  if (device->parent->type != HWLOC_OBJ_PCI_DEVICE) return ports;
  for (hwloc_obj_t other = device->parent->io_first_child; other != nullptr;
       other = other->next_sibling) {
    if (other->type != HWLOC_OBJ_OS_DEVICE || other->attr->osdev.type != HWLOC_OBJ_OSDEV_NETWORK ||
        other->name == nullptr) {
      continue;
    }
    const long long number = number_in(other, "Port").value_or(1);
    for (Port& port : ports) {
      if (ports.size() == 1 || port.number == number) port.interfaces.emplace_back(other->name);
    }
  }
  return ports;
}

std::vector<Adapter> described_adapters(hwloc_topology_t machine, const std::vector<Node>& nodes) {
  std::vector<Adapter> adapters;
  for (hwloc_obj_t device : objects(machine, HWLOC_OBJ_OS_DEVICE)) {
    if (device->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS || device->name == nullptr) {
      continue;
    }
    Adapter& adapter =
        adapters.emplace_back(Adapter{.name = device->name, .ports = described_ports(device)});
    const hwloc_obj* holder = hwloc_get_non_io_ancestor_obj(machine, device);
    if (holder->parent == nullptr && nodes.size() > 1) continue;  // Attached to the whole machine.
    for (const Node& node : nodes) {
      const int near = node.listed() ? hwloc_bitmap_isset(holder->nodeset, node.id)
                                     : hwloc_bitmap_intersects(holder->cpuset, node.object->cpuset);
      if (near != 0) adapter.nodes.push_back(node.id);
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

Topology to_topology(hwloc_topology_t machine) {
  Topology topology;
  const std::vector<Node> nodes = find_nodes(machine);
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
        .allowed =
            hwloc_bitmap_isset(hwloc_topology_get_allowed_cpuset(machine), cpu->os_index) != 0,
    });
  }
  std::sort(topology.cpus.begin(), topology.cpus.end(),
            [](const Cpu& a, const Cpu& b) { return a.id < b.id; });
  topology.nodes = read_nodes(machine, nodes);
  topology.adapters = described_adapters(machine, nodes);
  topology.lists_adapters = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_OS_DEVICE) > 0;
  return topology;
}

/// Each of these can make hwloc describe another machine, or a part of this one, or fail. No call
/// overrides them all, and a library cannot unset them in a host that has threads.
bool hwloc_is_redirected() {
  constexpr std::array names{"HWLOC_XMLFILE", "HWLOC_SYNTHETIC", "HWLOC_FSROOT", "HWLOC_CPUID_PATH",
                             "HWLOC_COMPONENTS"};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): hwloc reads them in the same way.
  return std::ranges::any_of(names, [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

Topology discover_this_machine() {
  if (hwloc_is_redirected()) return read_sysfs_topology();
  const HwlocHandle machine = new_handle();
  // The x86 backend would move the host's thread to each CPU in turn.
  hwloc_topology_set_components(machine.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  hwloc_topology_set_flags(machine.get(), HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  for (const auto unused : {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE}) {
    hwloc_topology_set_type_filter(machine.get(), unused, HWLOC_TYPE_FILTER_KEEP_NONE);
  }
  if (hwloc_topology_load(machine.get()) != 0) {
    throw std::system_error(errno, std::generic_category(), "hwloc_topology_load");
  }
  return to_topology(machine.get());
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
      throw refuse(explain_unreadable_xml(description));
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
  if (topology.allowed_cpus().empty()) {
    throw refuse("allows none of its CPUs; make the file again with `lstopo machine.xml`");
  }
  return topology;
}

}  // namespace cqrt::affinity

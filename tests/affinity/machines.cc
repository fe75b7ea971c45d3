#include "tests/affinity/machines.h"

#include <fmt/format.h>
#include <hwloc.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "affinity/cpu_list.h"
#include "affinity/discovery.h"
#include "tests/affinity/fake_root.h"

namespace cqrt::test {
namespace {

void must(int status) {
  if (status != 0) throw std::runtime_error("hwloc refused to build the machine");
}

auto bitmap(const char* list) {
  std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(),
                                                                hwloc_bitmap_free);
  must(hwloc_bitmap_list_sscanf(set.get(), list));
  return set;
}

affinity::HwlocHandle synthetic(const char* description, const char* online = "0-") {
  hwloc_topology_t machine = nullptr;
  must(hwloc_topology_init(&machine));
  affinity::HwlocHandle handle(machine, hwloc_topology_destroy);
  must(hwloc_topology_set_synthetic(machine, description));
  must(hwloc_topology_load(machine));
  must(hwloc_topology_restrict(machine, bitmap(online).get(), 0));
  return handle;
}

std::string to_xml(const affinity::HwlocHandle& machine) {
  char* buffer = nullptr;
  int length = 0;
  must(hwloc_topology_export_xmlbuffer(machine.get(), &buffer, &length, 0));
  std::string xml = buffer;
  hwloc_free_xmlbuffer(machine.get(), buffer);
  return xml;
}

/// A PCI function with an RDMA device of one port, and the network interface "ibNUMBER".
std::string adapter_xml(const std::string& name, unsigned number) {
  return fmt::format(
      R"(<object type="PCIDev" gp_index="90{0}0" pci_busid="0000:{0}b:00.0" )"
      R"(pci_type="0207 [15b3:101b] [15b3:0007] 00">)"
      R"(<object type="OSDev" gp_index="90{0}1" name="{1}" osdev_type="3">)"
      R"(<info name="Port1State" value="4"/></object>)"
      R"(<object type="OSDev" gp_index="90{0}2" name="ib{0}" osdev_type="2"/></object>)",
      number, name);
}

/// hwloc has no call that adds a device, so it goes into the text, beside the NUMA node.
std::string with_adapter(std::string xml, const std::string& name, unsigned numa) {
  return xml.insert(xml.find(fmt::format(R"(<object type="NUMANode" os_index="{}")", numa)),
                    adapter_xml(name, numa));
}

}  // namespace

std::string two_socket_xeon() {
  const auto machine = synthetic("package:2 [numa] l3:1 core:8 pu:2(indexes=2*16:1*2)");
  return with_adapter(with_adapter(to_xml(machine), "mlx5_0", 0), "mlx5_1", 1);
}

std::string eight_node_epyc() {
  const auto machine = synthetic("package:2 numa:4 l3:2 core:4 pu:2(indexes=2*64:1*2)");
  return with_adapter(to_xml(machine), "mlx5_0", 5);
}

std::string hybrid_desktop() {
  // The slow cores come first, so that the lowest number is the wrong choice.
  const auto machine = synthetic(
      "package:1 l3:1 core:8 pu:2(indexes=0,12,1,13,2,14,3,15,4,5,6,7,8,9,10,11)", "0-11");
  must(hwloc_cpukinds_register(machine.get(), bitmap("0-3").get(), 0, 0, nullptr, 0));
  must(hwloc_cpukinds_register(machine.get(), bitmap("4-11").get(), 1, 0, nullptr, 0));
  return to_xml(machine);
}

std::string machine_with_gaps() {
  return to_xml(synthetic("package:2 [numa] l3:1 core:4 pu:2", "0-1,4,6-7,12-13"));
}

std::string machine_with_a_cpuless_node() {
  std::string xml = to_xml(synthetic("package:3 [numa] l3:1 core:4 pu:1", "0-7"));
  // As text, since hwloc 2.5 replaced the call that adds distances. Kind 5 is the OS's latencies.
  xml.insert(xml.rfind("</topology>"),
             R"(<distances2 type="NUMANode" nbobjs="3" kind="5" name="NUMALatency" indexing="os">)"
             R"(<indexes length="6">0 1 2 </indexes>)"
             R"(<u64values length="27">10 21 24 21 10 14 24 14 10 </u64values></distances2>)");
  return with_adapter(xml, "mlx5_0", 2);
}

std::string machine_with_memoryless_nodes(bool traces) {
  unsigned index = 0;
  const auto object = [&](const char* type, unsigned os_index, unsigned cpus, unsigned nodes,
                          unsigned all_nodes, const std::string& inside, const char* more = "") {
    return fmt::format(
        R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" )"
        R"(nodeset="{3:#x}" complete_nodeset="{4:#x}" gp_index="{5}"{6}>{7}</object>)",
        type, os_index, cpus, nodes, all_nodes, ++index, more, inside);
  };
  constexpr std::array ids{7U, 1U, 2U, 5U};
  std::string caches;
  for (unsigned cache = 0; cache < ids.size(); ++cache) {
    const unsigned cpus = 0x3fU << (6 * cache);
    const unsigned nodes = cache == 1 || cache == 2 ? 1U << ids[cache] : 0;
    const unsigned all = traces ? 1U << ids[cache] : nodes;
    std::string inside = nodes == 0 ? "" : object("NUMANode", ids[cache], cpus, nodes, all, "");
    for (unsigned cpu = 6 * cache; cpu < 6 * cache + 6; cpu += 2) {
      std::string threads = object("PU", cpu, 1U << cpu, nodes, all, "");
      threads += object("PU", cpu + 1, 2U << cpu, nodes, all, "");
      inside += object("Core", cpu / 2, 3U << cpu, nodes, all, threads);
    }
    if (cache == 3) inside += adapter_xml("mlx5_0", 3);
    caches += object("L3Cache", cache, cpus, nodes, all, inside, R"( depth="3" cache_type="0")");
  }
  const unsigned all = traces ? 0xa6 : 0x6;
  return R"(<topology version="2.0">)" +
         object("Machine", 0, 0xffffff, 0x6, all, object("Package", 0, 0xffffff, 0x6, all, caches),
                R"( allowed_cpuset="0xffffff" allowed_nodeset="0x6")") +
         "</topology>";
}

std::string with_allowed_set(std::string xml, const std::string& hwloc_mask) {
  const std::string key = "allowed_cpuset=\"";
  const std::size_t start = xml.find(key) + key.size();
  return xml.replace(start, xml.find('"', start) - start, hwloc_mask);
}

affinity::Topology from_xml(const std::string& xml) {
  return affinity::describe_machine(FakeRoot().write("/machine.xml", xml));
}

affinity::Topology allowing(const std::string& cpus, affinity::Topology topology) {
  const std::vector<unsigned> allowed = affinity::parse_cpu_list(cpus).cpus;
  for (affinity::Cpu& cpu : topology.cpus) {
    cpu.allowed = std::count(allowed.begin(), allowed.end(), cpu.id) != 0;
  }
  return topology;
}

}  // namespace cqrt::test

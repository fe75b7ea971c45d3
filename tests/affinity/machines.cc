#include "tests/affinity/machines.h"

#include <fmt/format.h>
#include <hwloc.h>

#include <algorithm>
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

/// hwloc has no call that adds a device, so it goes into the text, beside the NUMA node.
std::string with_adapter(std::string xml, const std::string& name, unsigned numa) {
  return xml.insert(
      xml.find(fmt::format(R"(<object type="NUMANode" os_index="{}")", numa)),
      fmt::format(R"(<object type="PCIDev" gp_index="90{0}0" pci_busid="0000:{0}b:00.0" )"
                  R"(pci_type="0207 [15b3:101b] [15b3:0007] 00">)"
                  R"(<object type="OSDev" gp_index="90{0}1" name="{1}" osdev_type="3"/></object>)",
                  numa, name));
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

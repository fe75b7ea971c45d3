#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <thread>

#include "affinity/adapters.h"
#include "affinity/cgroup.h"
#include "affinity/cpu_list.h"
#include "affinity/device_name.h"
#include "affinity/discovery.h"
#include "affinity/host.h"
#include "affinity/interrupts.h"
#include "affinity/sysfs_topology.h"
#include "affinity/thread_mask.h"
#include "tests/affinity/expect_text.h"
#include "tests/affinity/fake_root.h"
#include "tests/affinity/machines.h"

namespace cqrt::affinity {
namespace {

using test::FakeRoot;
using test::mentions;
using test::refusal_of;
using Numbers = std::vector<unsigned>;

TEST(CpuListTest, ReadsEverySpellingOfTheSameCpus) {
  for (const char* text : {"2-3,8", "2,3,8", " 2 - 3 , 8 ", "2 3 8", "2-3,8,", "02-03,08", "0x10C",
                           "0X00010c", "2-2,3-8:5"}) {
    EXPECT_EQ(parse_cpu_list(text).cpus, (Numbers{2, 3, 8})) << text;
  }
}

TEST(CpuListTest, KeepsTheWrittenOrder) {
  EXPECT_EQ(parse_cpu_list("8,2-3").cpus, (Numbers{8, 2, 3}));
}

TEST(CpuListTest, ReadsAMaskWiderThanAWord) {
  EXPECT_EQ(parse_cpu_list("0x10000000000000001").cpus, (Numbers{0, 64}));
}

TEST(CpuListTest, SaysWhatWouldBeRight) {
  EXPECT_TRUE(mentions(parse_cpu_list("5-2").fault, {"reversed", "write 2-5"}));
  EXPECT_TRUE(mentions(parse_cpu_list("1-3,2").fault, {"CPU 2 is used twice"}));
  EXPECT_TRUE(mentions(parse_cpu_list("0x0").fault, {"no CPU"}));
  for (const char* text : {"0-4000000000", "8192", "99999999999999999999999", "0-7:4294967295"}) {
    EXPECT_TRUE(mentions(parse_cpu_list(text).fault, {"from 0 to 8191"})) << text;
  }
  for (const char* text : {"", "-1", "1-", "1,,2", "1.5", "two", "1-2-3", "0-7:0", "0xG", "1:2"}) {
    EXPECT_TRUE(mentions(parse_cpu_list(text).fault, {"2-3,8"})) << text;
  }
}

TEST(CpuListTest, ReadsAMaskAsProcWritesIt) {
  for (const char* text :
       {"00000000,00000030", "00000030", "0,00000030", "00, 00000030\n", "0x0,00000030"}) {
    EXPECT_EQ(parse_cpu_list(text).cpus, (Numbers{4, 5})) << text;
  }
  EXPECT_EQ(parse_cpu_list("A,00000000,80000001").cpus, (Numbers{0, 31, 65, 67}));
  EXPECT_TRUE(mentions(parse_cpu_list("00000000,00000000").fault, {"no CPU"}));
  EXPECT_TRUE(mentions(parse_cpu_list("3f").fault, {"write 0x3f"}));
  for (const char* text : {"0-3,00000030", ",00000030", "100000000,00000030"}) {
    EXPECT_TRUE(mentions(parse_cpu_list(text).fault, {"not a CPU list"})) << text;
  }
}

TEST(CpuListTest, NumbersOfAnyOtherLengthStayCpuNumbers) {
  for (const char* text : {"0,30", "0000000,0000030", "00000000,30", "0,000000030"}) {
    EXPECT_EQ(parse_cpu_list(text).cpus, (Numbers{0, 30})) << text;
  }
}

TEST(CpuListTest, TakesTheFirstCpusOfEachGroupCountedFromTheStartOfTheRange) {
  EXPECT_EQ(format_cpu_list(parse_cpu_list("0-15:2/4").cpus), "0-1,4-5,8-9,12-13");
  EXPECT_EQ(format_cpu_list(parse_cpu_list("3-12:3/4,20").cpus), "3-5,7-9,11-12,20");
  EXPECT_TRUE(mentions(parse_cpu_list("0-15:4/2").fault, {"write 2/4"}));
  EXPECT_TRUE(mentions(parse_cpu_list("0-15:0/4").fault, {"no CPU"}));
  for (const char* text : {"0-15:2/0", "0-15:2/", "0-15/4", "3:1/2"}) {
    EXPECT_TRUE(mentions(parse_cpu_list(text).fault, {"not a CPU list"})) << text;
  }
}

TEST(CpuListTest, TheLetterNIsTheLastCpu) {
  EXPECT_EQ(parse_cpu_list("N", 7).cpus, Numbers{7});
  EXPECT_EQ(parse_cpu_list("1, 5-n", 7).cpus, (Numbers{1, 5, 6, 7}));
  EXPECT_EQ(parse_cpu_list("0-N:1/4", 7).cpus, (Numbers{0, 4}));
  EXPECT_TRUE(mentions(parse_cpu_list("16-N", 7).fault, {"last CPU, 7", "16-7"}));
  EXPECT_TRUE(mentions(parse_cpu_list("7,N", 7).fault, {"CPU 7 is used twice"}));
  EXPECT_TRUE(mentions(parse_cpu_list("4-N").fault, {"last CPU is not known"}));
  for (const char* text : {"2N", "N2", "NN", "none"}) {
    EXPECT_TRUE(mentions(parse_cpu_list(text, 7).fault, {"not a CPU list"})) << text;
  }
}

TEST(CpuListTest, WritesSortedRanges) {
  EXPECT_EQ(format_cpu_list({8, 3, 2, 3, 0}), "0,2-3,8");
  EXPECT_EQ(name_list("CPU", {4}), "CPU 4");
  EXPECT_EQ(name_list("CPU", {4, 5}), "CPUs 4-5");
}

TEST(DiscoveryTest, ReadsSiblingsCachesNodesAndAdaptersFromXml) {
  const Topology epyc = test::from_xml(test::eight_node_epyc());

  const Cpu& cpu = *epyc.find_cpu(64 + 45);
  EXPECT_EQ((Numbers{cpu.physical, cpu.cache, cpu.numa}), (Numbers{45, 44, 5}));
  EXPECT_EQ(epyc.find_adapter("mlx5_0")->nodes, Numbers{5});
  EXPECT_LT(epyc.distance({5}, 4), epyc.distance({5}, 3));
}

TEST(DiscoveryTest, GivesNoCpusToAMemoryOnlyNodeBesideThem) {
  const Topology machine = describe_machine("package:1 [numa] [numa] core:2 pu:1");

  EXPECT_EQ(machine.cpus_of_node(0), (Numbers{0, 1}));
  EXPECT_EQ(machine.cpus_of_node(1), Numbers{});
}

TEST(DiscoveryTest, RefusesWhatIsNoMachine) {
  const FakeRoot root;
  const auto refusal = [](const std::string& text) {
    return refusal_of([&] { describe_machine(text); });
  };

  EXPECT_TRUE(mentions(refusal("missing.xml"), {"'missing.xml'", "neither a file nor"}));
  EXPECT_TRUE(mentions(refusal(root.write("/a.xml", "<html/>")), {"hwloc XML", "lstopo"}));
  EXPECT_TRUE(mentions(refusal(root.path()), {"hwloc XML"}));
  EXPECT_TRUE(mentions(refusal("package:100000 core:100000 pu:2"), {"more than 8192 CPUs"}));
}

TEST(DiscoveryTest, CpusWhoseNodeIsLeftOutGetANodeOfTheirOwn) {
  const Topology machine = test::from_xml(test::machine_with_memoryless_nodes());

  std::vector<std::string> cpus;
  for (const NumaNode& node : machine.nodes) {
    cpus.push_back(format_cpu_list(machine.cpus_of_node(node.id)) +
                   (node.number_guessed ? "?" : ""));
  }
  EXPECT_EQ(cpus, (std::vector<std::string>{"0-5?", "6-11", "12-17", "18-23?"}));
  EXPECT_EQ(machine.find_adapter("mlx5_0")->nodes, Numbers{3});
  EXPECT_LT(machine.distance({3}, 3), machine.distance({3}, 2));
}

TEST(DiscoveryTest, ANodeThatIsLeftOutKeepsItsNumberIfTheFileHasIt) {
  const Topology machine = test::from_xml(test::machine_with_memoryless_nodes(/*traces=*/true));

  EXPECT_EQ((Numbers{machine.find_cpu(0)->numa, machine.find_cpu(23)->numa}), (Numbers{7, 5}));
  EXPECT_TRUE(std::ranges::none_of(machine.nodes, &NumaNode::number_guessed));
}

TEST(DiscoveryTest, AllowsOnlyTheCpusThatTheFileAllows) {
  const auto xeon = [](const char* mask) {
    return test::from_xml(test::with_allowed_set(test::two_socket_xeon(), mask));
  };

  EXPECT_EQ(xeon("0x00000130").allowed_cpus(), (Numbers{4, 5, 8}));
  EXPECT_EQ(xeon("0x00000130").cpus.size(), 32U);
  EXPECT_TRUE(mentions(refusal_of([&] { xeon("0x0"); }), {"lstopo machine.xml"}));
}

TEST(DiscoveryTest, ANewerFormatIsRefusedWithTheCommandThatConvertsIt) {
  const FakeRoot root;
  std::string xml = test::two_socket_xeon();
  const std::string start = "<topology version=\"";
  xml.replace(xml.find(start) + start.size(), 1, "9");
  const std::string file = root.write("/it's new.xml", xml);

  EXPECT_TRUE(mentions(
      refusal_of([&] { describe_machine(file); }),
      {"version 9", "lstopo --input '" + root.path() + "/it'\\''s new.xml'", "--of v2xml"}));
}

/// Two packages of two cores, where CPU n + 4 is n's sibling and CPU 7 is offline.
void write_sysfs_cpus(const FakeRoot& root) {
  root.write("/sys/devices/system/cpu/online", "0-6");
  for (unsigned cpu = 0; cpu < 7; ++cpu) {
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::string siblings = std::array{"11", "22", "44", "08"}.at(cpu % 4);
    root.write(folder + "/topology/thread_siblings", siblings);
    root.write(folder + "/topology/core_siblings", cpu % 4 < 2 ? "33" : "4c");
    root.write(folder + "/cache/index0/level", "2");
    root.write(folder + "/cache/index0/shared_cpu_map", "7f");
    if (cpu % 4 >= 2) continue;
    root.write(folder + "/cache/index1/level", "3");
    root.write(folder + "/cache/index1/shared_cpu_map", siblings);
  }
}

TEST(SysfsTopologyTest, ReadsSiblingsCachesAndNodesWithGapsInTheirNumbers) {
  const FakeRoot root;
  write_sysfs_cpus(root);
  std::ofstream(root.write("/sys/devices/system/node/online", "0,8"), std::ios::app) << '\0';
  root.write("/sys/devices/system/node/node0/cpumap", "00000033");
  root.write("/sys/devices/system/node/node0/distance", "10 40");
  root.write("/sys/devices/system/node/node8/cpumap", "00,0000004c");
  root.write("/sys/devices/system/node/node8/distance", "41 10");

  const Topology machine = read_sysfs_topology(root.path());

  const auto parts = [&](unsigned id) {
    const Cpu& cpu = *machine.find_cpu(id);
    return Numbers{cpu.physical, cpu.cache, cpu.package, cpu.numa, cpu.has_l3 ? 1U : 0U};
  };
  EXPECT_EQ(parts(5), (Numbers{1, 1, 0, 0, 1}));
  EXPECT_EQ(parts(3), (Numbers{3, 2, 2, 8, 0}));
  EXPECT_EQ(machine.find_cpu(7), nullptr);
  EXPECT_EQ((Numbers{machine.distance({0}, 8), machine.distance({8}, 0)}), (Numbers{40, 41}));
}

TEST(SysfsTopologyTest, RanksKindsOfCoreByCapacityOrByTheirPmu) {
  const FakeRoot root;
  write_sysfs_cpus(root);
  const auto slowness = [&] {
    Numbers ranks;
    for (const Cpu& cpu : read_sysfs_topology(root.path()).cpus) ranks.push_back(cpu.slowness);
    return ranks;
  };
  EXPECT_EQ(slowness(), Numbers(7, 0));

  for (unsigned cpu = 0; cpu < 7; ++cpu) {
    root.write("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/cpu_capacity",
               std::to_string(400 + 300 * (cpu / 3) + cpu));
  }
  EXPECT_EQ(slowness(), (Numbers{2, 2, 2, 1, 1, 1, 0}));

  root.write("/sys/devices/cpu_atom/cpus", "5-6");
  EXPECT_EQ(slowness(), (Numbers{0, 0, 0, 0, 0, 1, 1}));
}

TEST(SysfsTopologyTest, AKernelWithoutNumaHasOneNodeAndNoSysfsIsAnError) {
  const FakeRoot root;
  EXPECT_TRUE(mentions(refusal_of([&] { read_sysfs_topology(root.path()); }), {"cpu/online"}));

  write_sysfs_cpus(root);
  EXPECT_EQ(read_sysfs_topology(root.path()).cpus_of_node(0).size(), 7U);
}

TEST(QuotaTest, TakesTheTightestOfAV2CgroupAndItsAncestors) {
  const FakeRoot root;
  root.write("/proc/self/mountinfo",
             "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  root.write("/proc/self/cgroup", "0::/kubepods/pod/box");
  root.write("/sys/fs/cgroup/kubepods/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(read_cpu_quota(root.path()), std::nullopt);

  root.write("/sys/fs/cgroup/kubepods/pod/cpu.max", "125000 50000");
  root.write("/sys/fs/cgroup/kubepods/cpu.max", "800000 100000");
  EXPECT_EQ(read_cpu_quota(root.path()), 2.5);
}

TEST(QuotaTest, ReadsTheTopOfACgroupNamespace) {
  const FakeRoot root;
  root.write("/proc/self/mountinfo", "30 24 0:26 / /my\\040cgroups rw - cgroup2 cgroup2 rw");
  root.write("/proc/self/cgroup", "0::/");
  root.write("/my cgroups/cpu.max", "50000 100000");

  EXPECT_EQ(read_cpu_quota(root.path()), 0.5);
}

TEST(QuotaTest, FindsAV1ControllerThatIsMountedAtTheContainersOwnCgroup) {
  const FakeRoot root;
  root.write("/proc/self/mountinfo",
             "31 24 0:27 /docker/ab /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
             "32 24 0:28 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  root.write("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/ab\n0::/");
  root.write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  root.write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(read_cpu_quota(root.path()), std::nullopt);

  root.write("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(read_cpu_quota(root.path()), 2.0);
}

TEST(AdapterTest, FindsTheNodeOfAFunctionASubfunctionAndSoftRoce) {
  const FakeRoot root;
  const std::string function = root.add_mlx5("mlx5_0", "0000:af:00.0", 1);
  root.add_mlx5("mlx5_1", "0000:3b:00.0", -1);
  root.link("/sys/class/infiniband/mlx5_2/device", function + "/mlx5_core.sf.2");
  root.write("/sys/class/infiniband/rxe0/parent", "eth0");
  root.link("/sys/class/net/eth0/device", function);
  root.write("/sys/class/infiniband/rxe1/parent", "dummy0");

  std::vector<Numbers> nodes;
  for (const Adapter& adapter : read_adapters(root.path())) nodes.push_back(adapter.nodes);

  EXPECT_EQ(nodes, (std::vector<Numbers>{{1}, {}, {1}, {1}, {}}));
}

class DeviceNameTest : public ::testing::Test {
 protected:
  /// A port whose interface shares the device's PCI function.
  void add_port(const std::string& device, unsigned port, const std::string& interface) const {
    const std::string folder = "/sys/class/infiniband/" + device;
    set_state(device, port, "4: ACTIVE");
    root.write(folder + "/device/numa_node", "0");
    root.write(folder + "/device/net/" + interface + "/dev_port", std::to_string(port - 1));
  }

  void set_state(const std::string& device, unsigned port, const std::string& state) const {
    root.write("/sys/class/infiniband/" + device + "/ports/" + std::to_string(port) + "/state",
               state);
  }

  void stack(const std::string& upper, const std::string& lower) const {
    root.link("/sys/class/net/" + lower + "/upper_" + upper, "/sys/class/net/" + upper);
  }

  [[nodiscard]] std::string find(std::string_view name) const {
    const std::vector<Adapter> adapters = read_adapters(root.path());
    const auto [adapter, port] = find_device(adapters, name);
    if (adapter == nullptr) return "nothing";
    return port ? adapter->name + ':' + std::to_string(*port) : adapter->name;
  }

  FakeRoot root;
};

TEST_F(DeviceNameTest, ANameMayAddAPortThatTheDeviceHas) {
  add_port("mlx4_0", 1, "ib0");
  add_port("mlx4_0", 2, "ib1");

  EXPECT_EQ(find("mlx4_0"), "mlx4_0");
  EXPECT_EQ(find("mlx4_0:2"), "mlx4_0:2");
  for (const char* name : {"mlx4_0:0", "mlx4_0:3", "mlx4_0:", "mlx4_0:-1", "mlx4_0:1x", ":1", "",
                           "mlx4_0:4294967297", "mlx4_0:1,mlx4_0:2", "ib0:1", "../net/ib0"}) {
    EXPECT_EQ(find(name), "nothing") << name;
  }
}

TEST_F(DeviceNameTest, AnInterfaceOrAnIpoibPartitionNamesItsPort) {
  add_port("mlx4_0", 1, "ib0");
  add_port("mlx4_0", 2, "ib1");
  add_port("mlx4_0", 2, "ib1.8001");
  add_port("qedr1", 1, "eth5");
  root.write("/sys/class/infiniband/qedr1/device/net/eth5/dev_port", "1");

  EXPECT_EQ(find("ib0"), "mlx4_0:1");
  EXPECT_EQ(find("ib1.8001"), "mlx4_0:2");
  EXPECT_EQ(find("eth5"), "qedr1:1");
}

TEST_F(DeviceNameTest, AVlanOnABondNamesThePortThatTheBondUses) {
  add_port("mlx5_0", 1, "eth0");
  add_port("mlx5_1", 1, "eth1");
  stack("bond0", "eth0");
  stack("bond0", "eth1");
  stack("storage", "bond0");
  EXPECT_EQ(find("storage"), "mlx5_0:1");

  root.write("/sys/class/net/bond0/bonding/active_slave", "eth1");
  EXPECT_EQ(find("storage"), "mlx5_1:1");

  root.remove("/sys/class/infiniband/mlx5_1");  // As when the driver makes one device of the two.
  EXPECT_EQ(find("bond0"), "mlx5_0:1");
}

TEST_F(DeviceNameTest, OfSeveralDevicesOnAnInterfaceAnActiveOneWinsAndThenHardware) {
  set_state("a_siw", 1, "4: ACTIVE");
  root.write("/sys/class/infiniband/a_siw/ports/1/gid_attrs/ndevs/0", "eth0");
  add_port("mlx5_0", 1, "eth0");
  EXPECT_EQ(find("eth0"), "mlx5_0:1");

  set_state("mlx5_0", 1, "1: DOWN");
  EXPECT_EQ(find("eth0"), "a_siw:1");
}

TEST_F(DeviceNameTest, AnIwarpPortThatNamesNoInterfaceIsFoundByItsMacAddress) {
  set_state("siw0", 1, "4: ACTIVE");
  root.write("/sys/class/infiniband/siw0/ports/1/gids/0",
             "0200:5e00:5301:0000:0000:0000:0000:0000");
  root.write("/sys/class/net/eth0/address", "02:00:5e:00:53:00");
  root.write("/sys/class/net/eth1/address", "02:00:5e:00:53:01");

  EXPECT_EQ(find("eth0"), "nothing");
  EXPECT_EQ(find("eth1"), "siw0:1");
}

TEST_F(DeviceNameTest, AContainersInterfaceIsNotTakenForTheHostsOfTheSameName) {
  add_port("mlx5_0", 1, "eth0");
  root.remove("/sys/class/infiniband/mlx5_0/device/net/eth0");
  root.write("/sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth0");
  root.write("/sys/class/net/eth0/dev_port", "0");

  EXPECT_EQ(find("eth0"), "nothing");
}

/// mlx5_1 on node 1 of the Xeon, whose CPUs are 8-15 and 24-31.
class InterruptTest : public ::testing::Test {
 protected:
  InterruptTest() {
    root.add_mlx5("mlx5_1", address, 1);
    root.add_irq(address, 90, "mlx5_async0", "8");
  }

  /// IRQ numbers do not follow the vectors' order.
  void route(const std::vector<std::string>& cpus, unsigned first_name = 0) const {
    for (unsigned vector = 0; vector < cpus.size(); ++vector) {
      root.add_irq(address, 200 - vector, "mlx5_comp" + std::to_string(first_name + vector),
                   cpus[vector]);
    }
  }

  Numbers choose(unsigned vectors, const Numbers& cpus) const {
    std::vector<VectorRequest> requests;
    for (const unsigned cpu : cpus) requests.push_back({cpu});
    return choose_vectors(xeon, read_vector_routes(xeon, "mlx5_1", vectors, root.path()), requests);
  }

  const std::string address = "0000:af:00.0";
  const Topology xeon = test::from_xml(test::two_socket_xeon());
  FakeRoot root;
};

TEST_F(InterruptTest, EachCoreGetsTheVectorThatIsRoutedToItsCpu) {
  route({"12", "3", "9", "10"});

  EXPECT_EQ(choose(4, {9, 10, 12, 3}), (Numbers{2, 3, 0, 1}));
}

TEST_F(InterruptTest, OtherwiseASiblingsVectorThenOneOnTheSameNode) {
  route({"1", "14", "25"});

  EXPECT_EQ(choose(3, {9, 10, 4}), (Numbers{2, 1, 0}));
}

TEST_F(InterruptTest, ACoreDoesNotTakeAVectorThatALaterCoreHasOnItsOwnCpu) {
  route({"9", "10"});

  EXPECT_EQ(choose(2, {12, 9}), (Numbers{1, 0}));
}

TEST_F(InterruptTest, AnUnusedVectorIsExpectedWhereTheDriverWillPutIt) {
  route({"8"});

  EXPECT_EQ(choose(32, {8, 11, 24, 2}), (Numbers{0, 3, 8, 18}));
}

TEST_F(InterruptTest, HandlersNumberedFromOneStillMeanVectorsFromZero) {
  route({"12", "13"}, /*first_name=*/1);

  EXPECT_EQ(choose(2, {13, 12}), (Numbers{1, 0}));
}

TEST_F(InterruptTest, TheInterruptsOfAnotherAdapterAreIgnored) {
  route({"12", "13"});
  root.add_mlx5("mlx5_0", "0000:3b:00.0", 0);
  root.add_irq("0000:3b:00.0", 300, "mlx5_comp0", "13");

  EXPECT_EQ(choose(2, {13}), Numbers{1});
}

TEST_F(InterruptTest, TheRequestedAffinityServesWhereThereIsNoEffectiveOne) {
  route({"12", "13"});
  root.remove("/proc/irq/199/effective_affinity_list");
  root.write("/proc/irq/199/smp_affinity_list", "14");

  EXPECT_EQ(choose(2, {14}), Numbers{1});
}

TEST_F(InterruptTest, VectorsThatAllGoToOneCpuAreStillSpread) {
  route({"0", "0", "0"});

  EXPECT_EQ(choose(3, {9, 10, 11, 12}), (Numbers{0, 1, 2, 0}));
}

TEST_F(InterruptTest, VectorsAreSpreadEvenlyWhereProcIrqIsHidden) {
  route({"11", "10", "9"});
  root.remove("/proc/irq");

  EXPECT_EQ(choose(3, {9, 10, 11, 12}), (Numbers{0, 1, 2, 0}));
}

TEST_F(InterruptTest, ANamedVectorIsKeptAndTheOthersAvoidIt) {
  EXPECT_EQ(choose_vectors(xeon, std::vector<VectorRoute>(3), {{9}, {10, 0}, {11}}),
            (Numbers{1, 0, 2}));
}

TEST(HostTest, PinsOnlyTheCallingThread) {
  const Numbers allowed = affinity_of_thread();
  ASSERT_EQ(read_host().allowed_cpus(), allowed);

  std::thread([&] {
    EXPECT_FALSE(bind_thread({allowed.back()}));
    EXPECT_EQ(affinity_of_thread(), Numbers{allowed.back()});
    EXPECT_EQ(read_host().allowed_cpus(), allowed) << "the process keeps its CPUs";
  }).join();

  EXPECT_EQ(affinity_of_thread(), allowed);
}

TEST(HostTest, ABindingThatTheKernelGrantsOnlyInPartIsAnError) {
  std::thread([] {
    EXPECT_TRUE(bind_thread({affinity_of_thread().front(), max_cpus - 1}));
  }).join();
}

}  // namespace
}  // namespace cqrt::affinity

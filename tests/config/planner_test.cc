#include "runtime/config/planner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include "affinity/cpu_list.h"
#include "affinity/discovery.h"
#include "tests/affinity/expect_text.h"
#include "tests/affinity/machines.h"

namespace cqrt::detail {
namespace {

using namespace std::chrono_literals;
using affinity::describe_machine;
using affinity::format_cpu_list;
using affinity::Topology;
using test::allowing;
using test::from_xml;
using test::mentions;
using test::refusal_of;

Topology xeon() { return from_xml(test::two_socket_xeon()); }
Topology epyc() { return from_xml(test::eight_node_epyc()); }

Topology with_quota(double cpus, Topology topology) {
  topology.quota = cpus;
  return topology;
}

Plan plan(const Topology& topology, const std::string& yaml) {
  return make_plan(topology, Config::parse(yaml));
}

/// Each core's CPU, with its workers' in brackets: "1[2-3] 4".
std::string layout(const Plan& plan) {
  std::string text;
  for (const CorePlan& core : plan.cores) {
    text += (text.empty() ? "" : " ") + std::to_string(core.cpu);
    if (!core.workers.empty()) text += '[' + format_cpu_list(core.workers) + ']';
  }
  return text;
}

std::string layout(const Topology& topology, const std::string& yaml) {
  return layout(plan(topology, yaml));
}

std::string warnings(const Topology& topology, const std::string& yaml) {
  std::string text;
  for (const std::string& warning : plan(topology, yaml).warnings) text += warning + '\n';
  return text;
}

std::string refusal(const Topology& topology, const std::string& yaml) {
  return refusal_of([&] { plan(topology, yaml); });
}

TEST(PlannerTest, TheDefaultIsOneCoreWithAWorkerIfASecondCpuIsAllowed) {
  EXPECT_EQ(layout(xeon(), ""), "1[2]");
  EXPECT_EQ(layout(xeon(), "device: mlx5_1"), "8[9]");
  EXPECT_EQ(layout(allowing("5", xeon()), ""), "5");
  EXPECT_EQ(layout(with_quota(1.5, xeon()), ""), "1");
  EXPECT_EQ(layout(xeon(), "cores: [{group: a}]"), "1");
}

/// The plans of that many runtimes, each of which starts while those before it run.
std::string layouts_in_turn(Topology topology, const std::string& yaml, unsigned runtimes) {
  std::string text;
  for (; runtimes != 0; --runtimes) {
    const Plan next = plan(topology, yaml);
    for (const CorePlan& core : next.cores) {
      topology.claims.push_back({.cpu = core.cpu});
      for (const unsigned cpu : core.workers) topology.claims.push_back({cpu, true});
    }
    text += layout(next) + (runtimes == 1 ? "" : ", ");
  }
  return text;
}

TEST(ClaimedCpusTest, RuntimesTakeWholePhysicalCoresNearTheDeviceUntilNoneIsLeft) {
  EXPECT_EQ(layouts_in_turn(xeon(), "device: mlx5_1", 6),
            "8[9], 10[11], 12[13], 14[15], 24[25], 26[27]");
}

TEST(ClaimedCpusTest, CoresShareCpusWithWorkersBeforeTheyShareWithCoresAndThenEvenly) {
  const Topology four = describe_machine("core:4 pu:1");
  EXPECT_EQ(layouts_in_turn(four, "", 4), "1[2], 3[0], 2[0], 0[1]");
  EXPECT_EQ(layouts_in_turn(four, "cores: [{count: 1}]", 8), "1, 2, 3, 0, 1, 2, 3, 0");
}

TEST(ClaimedCpusTest, AClaimOverridesNoNamedCpuOrNodeAndMakesNoThreadsOfOneRuntimeShare) {
  EXPECT_EQ(layouts_in_turn(xeon(), "cores: [{cpus: 3, worker_cpus: 4}]", 2), "3[4], 3[4]");
  EXPECT_EQ(layouts_in_turn(allowing("1,9", xeon()), "cores: [{numa: 1}]", 2), "9, 9");
  Topology two = allowing("1-2", xeon());
  two.claims = {{.cpu = 1}, {.cpu = 1}, {.cpu = 5000}};
  EXPECT_EQ(layout(two, "cores: [{count: 2}]"), "2 1");
  EXPECT_EQ(warnings(two, "cores: [{count: 2}]"), "");
}

TEST(ClaimedCpusTest, TheSiblingOfAClaimedCpuIsAvoidedEvenIfThatCpuIsNotAllowed) {
  Topology topology = allowing("1-2", xeon());
  topology.claims = {{.cpu = 17}};
  EXPECT_EQ(layout(topology, "cores: [{count: 1}]"), "2");
}

/// The cgroup has node 0 of the Xeon, and something has pinned the main thread.
Topology pinned_to(const std::string& cpus) {
  Topology topology = allowing(cpus, xeon());
  for (affinity::Cpu& cpu : topology.cpus) cpu.left_out = cpu.numa == 0 && !cpu.allowed;
  return topology;
}

TEST(AllowedCpusTest, AMainThreadThatIsPinnedToOnePhysicalCoreGivesAWarningWithTheCure) {
  EXPECT_EQ(layout(pinned_to("0"), "wait: busy"), "0");
  EXPECT_TRUE(mentions(warnings(pinned_to("0"), "wait: busy"),
                       {"pinned to CPU 0", "allows CPUs 0-7,16-23", "'allowed_cpus: cgroup'"}));
  EXPECT_TRUE(mentions(warnings(pinned_to("1,17"), ""), {"pinned to CPUs 1,17"}));

  EXPECT_EQ(warnings(pinned_to("1-2"), ""), "");
  EXPECT_EQ(warnings(pinned_to("0"), "allowed_cpus: 0"), "");
  EXPECT_EQ(warnings(pinned_to("0"), "cores: [{cpus: 0}]"), "");
  EXPECT_EQ(warnings(allowing("0", xeon()), ""), "") << "the cgroup has no more";
}

TEST(AllowedCpusTest, TheKeyReplacesTheMaskButNeverLeavesTheCgroup) {
  EXPECT_EQ(layout(pinned_to("0"), "allowed_cpus: Mask"), "0");
  EXPECT_EQ(layout(pinned_to("0"), "allowed_cpus: cgroup"), "1[2]");
  EXPECT_EQ(layout(pinned_to("0"), "allowed_cpus: [5, 7-9]\ncores: all"), "5 7");
  EXPECT_EQ(layout(pinned_to("0"), "allowed_cpus: cgroup\ncores: [{cpus: 3}]"), "3");
  EXPECT_EQ(layout(xeon(), "allowed_cpus: 12-13"), "12[13]");
}

TEST(AllowedCpusTest, ARefusalNamesWhatKeepsTheCpuOut) {
  EXPECT_TRUE(mentions(refusal(pinned_to("0"), "cores: [{cpus: 3}]"),
                       {"CPU 3 is not available", "'allowed_cpus: cgroup' lifts that"}));
  EXPECT_TRUE(mentions(refusal(pinned_to("0"), "allowed_cpus: 1\ncores: [{cpus: 3}]"),
                       {"CPU 3 is not available (not in allowed_cpus)"}));
  EXPECT_TRUE(mentions(refusal(pinned_to("0"), "allowed_cpus: cgroup\ncores: [{cpus: 9}]"),
                       {"CPU 9 is not available", "cpuset"}));
  EXPECT_TRUE(mentions(refusal(pinned_to("0"), "allowed_cpus: 9"),
                       {"config:1:15: allowed_cpus is 9", "CPUs 0-7,16-23"}));
  EXPECT_TRUE(mentions(refusal(xeon(), "allowed_cpus: cpuset"), {"use mask, cgroup, or a list"}));
  EXPECT_TRUE(mentions(refusal(xeon(), "allowed_cpus: 3-1"), {"allowed_cpus is '3-1'"}));
  EXPECT_TRUE(
      mentions(refusal_of([] { make_plan(xeon(), {.allowed_cpus = std::vector<unsigned>{}}); }),
               {"allowed_cpus is empty"}));
}

TEST(PlannerTest, AnEntryOverridesTheTopLevelAndInheritsTheRest) {
  const Plan result = plan(xeon(),
                           "{wait: event, budget: 5, moderation: {count: 2, period: 3us}, cores: "
                           "[{cpus: 9, budget: 6, moderation: off}, {wait: busy, vector: 4}]}");

  const std::vector<CorePlan> expected{
      {.cpu = 9,
       .numa = 1,
       .wait = WaitMode::event,
       .max_spin = 200us,
       .budget = 6,
       .ack_batch = 64},
      {.cpu = 1,
       .wait = WaitMode::busy,
       .max_spin = 200us,
       .budget = 5,
       .ack_batch = 64,
       .pool = 1,
       .vector = 4,
       .moderation = Moderation{2, 3us}},
  };
  EXPECT_EQ(result.cores, expected);
}

TEST(PlannerTest, OnAXeonCoresFillPhysicalCoresThenSiblingsThenCpu0BeforeLeavingTheDevice) {
  EXPECT_EQ(layout(xeon(), "device: mlx5_0\ncores: [{count: 17}]"),
            "1 2 3 4 5 6 7 16 17 18 19 20 21 22 23 0 8");
}

TEST(PlannerTest, OnAnEpycEachCoreHasItsWorkersUnderItsOwnCache) {
  EXPECT_EQ(layout(epyc(), "cores: [{near: mlx5_0, count: 2, workers: 3}]"), "40[41-43] 44[45-47]");
  EXPECT_EQ(layout(epyc(), "cores: [{cpus: 40, workers: 5}]"), "40[41-43,104-105]");
}

TEST(PlannerTest, OnAnEpycCoresSpillToTheSameSocketFirst) {
  const Plan result = plan(epyc(), "cores: [{near: mlx5_0, count: 17}]");

  EXPECT_EQ(result.cores.back().numa, 4U);
  EXPECT_TRUE(mentions(result.warnings.at(0), {"core on CPU 32 is far from device 'mlx5_0'"}));
}

TEST(PlannerTest, OnAHybridDesktopPerformanceCoresComeFirst) {
  const Topology desktop = from_xml(test::hybrid_desktop());

  EXPECT_EQ(layout(desktop, "cores: [{count: 2, workers: 1}]"), "4[8] 6[10]");
  EXPECT_EQ(layout(desktop, "cores: [{count: 5}]"), "4 6 8 10 1");
}

TEST(PlannerTest, OfflineCpusAndGapsAreSkippedAndCannotBeNamed) {
  const Topology machine = from_xml(test::machine_with_gaps());

  EXPECT_EQ(layout(machine, "cores: all"), "1[0] 4 6[7] 12[13]");
  EXPECT_EQ(layout(machine, "cores: [{numa: 1, workers: 1}]"), "12[13]");
  EXPECT_TRUE(mentions(refusal(machine, "cores: [{cpus: 4-6}]"),
                       {"CPU 5 is not available (offline", "0-1,4,6-7,12-13"}));
}

TEST(PlannerTest, ANodeWithNoCpusCannotBeNamedAndItsDeviceUsesTheNearestOne) {
  const Topology machine = from_xml(test::machine_with_a_cpuless_node());

  EXPECT_TRUE(mentions(refusal(machine, "cores: [{numa: 2}]"), {"has no CPUs", "nodes 0-1"}));
  EXPECT_EQ(layout(machine, "device: mlx5_0"), "4[5]");
  EXPECT_EQ(warnings(machine, "device: mlx5_0"), "");
}

TEST(PlannerTest, PlansEveryCpuOfA1024CpuMachine) {
  const Topology machine = describe_machine("package:8 numa:2 l3:4 core:8 pu:2");

  for (const char* yaml : {"cores: all", "cores: [{count: 256, workers: 3}]"}) {
    std::set<unsigned> used;
    for (const CorePlan& core : plan(machine, yaml).cores) {
      used.insert(core.cpu);
      for (const unsigned worker : core.workers) {
        used.insert(worker);
        ASSERT_EQ(machine.find_cpu(worker)->cache, machine.find_cpu(core.cpu)->cache) << yaml;
      }
    }
    EXPECT_EQ(used.size(), 1024U) << yaml;
  }
}

TEST(PlannerTest, ThreadsStayInsideTheContainerAndAThirdCpuIsRefused) {
  const Topology container = allowing("3,12", xeon());

  EXPECT_EQ(layout(container, ""), "3[12]");
  EXPECT_EQ(layout(container, "cores: all"), "3 12");
  EXPECT_TRUE(mentions(refusal(container, "cores: [{cpus: 4}]"),
                       {"CPU 4 is not available", "affinity mask", "allowed CPUs are 3,12"}));
  EXPECT_TRUE(mentions(refusal(allowing("3", xeon()), "cores: [{numa: 1}]"),
                       {"only CPU 3 may be used", "node 0"}));
}

TEST(PlannerTest, ThePoolIsSizedFromTheQuotaAndExplicitNumbersWinWithAWarning) {
  const Topology host = describe_machine("package:2 numa:1 l3:1 core:16 pu:2");

  EXPECT_EQ(layout(with_quota(2, host), "cores: all"), "2 4");
  EXPECT_EQ(warnings(with_quota(2, host), "cores: all"), "");
  EXPECT_EQ(layout(with_quota(0.1, host), "cores: all"), "2");
  EXPECT_EQ(layout(with_quota(3, allowing("2-5", host)), "cores: all"), "2[3] 4");
  EXPECT_EQ(layout(with_quota(2, host), "cores: [{count: 2, workers: 1}]"), "2[6] 4[8]");
  EXPECT_TRUE(mentions(warnings(with_quota(2, host), "cores: [{count: 2, workers: 1}]"),
                       {"4 threads run under a CPU quota of 2"}));
}

TEST(PlannerTest, WarnsOfBusyPollingOnlyUnderAQuota) {
  EXPECT_EQ(warnings(xeon(), "wait: busy"), "");
  EXPECT_TRUE(mentions(warnings(with_quota(4, xeon()), "wait: busy"), {"busy polling", "CPU 1"}));
}

TEST(PlannerTest, WorkersShareACpuWithEachOtherBeforeTheyDoWithACore) {
  const Topology two = allowing("0-1", xeon());

  EXPECT_EQ(plan(two, "cores: [{workers: 3}]").cores.at(0).workers, std::vector(3, 0U));
  EXPECT_TRUE(mentions(warnings(two, "cores: [{workers: 3}]"), {"threads share CPU 0,"}));
  EXPECT_EQ(layout(two, "cores: [{count: 4}]"), "1 0 1 0");
}

TEST(PlannerTest, NamedCpusAndNodesAreServedBeforeEntriesThatCanGoAnywhere) {
  const Topology machine = describe_machine("package:2 numa:1 core:2 pu:1");

  EXPECT_EQ(layout(machine, "cores: [{count: 1}, {cpus: 1, worker_cpus: 2}]"), "3 1[2]");
  EXPECT_EQ(layout(machine, "cores: [{count: 2}, {numa: 1, workers: 1}]"), "1 0 2[3]");
}

TEST(PlannerTest, ANodeHoldsOnlyItsOwnCpusAndAGuessedNumberIsOwnedUpTo) {
  const Topology machine = from_xml(test::machine_with_memoryless_nodes());

  EXPECT_EQ(layout(machine, "cores: [{numa: 1, count: 2, workers: 1}]"), "6[10] 8[9]");
  EXPECT_EQ(layout(machine, "device: mlx5_0"), "18[20]");
  EXPECT_TRUE(mentions(warnings(machine, ""), {"CPUs 18-23", "node 3", "lstopo --disallowed"}));
}

TEST(PlannerTest, ACoreGoesToANodeWithRoomForItsWorkersEvenWhereOneCacheSpansTheNodes) {
  const Topology machine = describe_machine("package:1 l3:1 numa:2 core:2 pu:1");

  EXPECT_EQ(layout(allowing("1-3", machine), ""), "2[3]");
  EXPECT_EQ(layout(machine, "cores: [{count: 2, workers: 1}]"), "1[0] 2[3]");
}

TEST(PlannerTest, ASmallEntryLeavesTheLargeNodeToTheEntryThatNeedsIt) {
  const Topology machine = allowing("4-9", describe_machine("package:3 numa:1 core:4 pu:1"));

  EXPECT_EQ(layout(machine, "cores: [{workers: 1}, {workers: 3}]"), "8[9] 4[5-7]");
}

TEST(PlannerTest, AWorkerThatMustLeaveItsNodeDoesNotPushOutAnothers) {
  const Topology machine = allowing("1-4", describe_machine("package:3 numa:1 core:2 pu:1"));

  EXPECT_EQ(layout(machine, "cores: [{cpus: '1,2', workers: 1}]"), "1[4] 2[3]");
}

TEST(PlannerTest, AWorkerStaysOnItsNodeWhereTheFirmwareCallsEveryNodeAsNear) {
  Topology machine = describe_machine("package:1 l3:1 numa:2 core:2 pu:1");
  for (affinity::NumaNode& node : machine.nodes) node.distances = {{0, 10}, {1, 10}};

  EXPECT_EQ(layout(machine, "cores: [{cpus: 3, workers: 1}]"), "3[2]");
}

TEST(PlannerTest, OnRandomMachinesWorkersStayOnTheirCoresNodeWheneverAllFit) {
  std::mt19937 random(1);
  const auto below = [&](unsigned limit) { return static_cast<unsigned>(random() % limit); };
  for (const char* shape :
       {"package:1 l3:1 numa:4 core:3 pu:2", "package:4 numa:1 l3:3 core:2 pu:1"}) {
    Topology machine = describe_machine(shape);
    for (int round = 0; round < 200; ++round) {
      std::array<unsigned, 4> sizes{};
      for (affinity::Cpu& cpu : machine.cpus) {
        cpu.allowed = below(3) != 0;
        if (cpu.allowed) ++sizes.at(cpu.numa);
      }
      const unsigned workers = 1 + below(3);
      unsigned room = 0;
      for (const unsigned size : sizes) room += size / (1 + workers);
      if (room == 0) continue;

      const Config config{.cores = {{.count = 1 + below(room), .workers = workers}}};
      for (const CorePlan& core : make_plan(machine, config).cores) {
        for (const unsigned worker : core.workers) {
          ASSERT_EQ(machine.find_cpu(worker)->numa, core.numa) << shape << ", round " << round;
        }
      }
    }
  }
}

TEST(PlannerTest, APortOrAnInterfaceStandsForItsDevice) {
  for (const std::string name : {"mlx5_1:1", "ib1"}) {
    EXPECT_EQ(plan(xeon(), "device: " + name).cores, plan(xeon(), "device: mlx5_1").cores);
    EXPECT_EQ(layout(xeon(), "cores: [{near: " + name + "}]"), "8");
  }
  EXPECT_EQ(plan(xeon(), "device: soft:1").cores.at(0).device, "soft");
  EXPECT_TRUE(mentions(refusal(xeon(), "device: mlx5_1:2"), {"no such port", "has port 1"}));
  EXPECT_TRUE(mentions(refusal(xeon(), "device: eth0"), {"network interface", "mlx5_0 or mlx5_1"}));
}

TEST(PlannerTest, AnEntryNeverLeavesItsNumaNode) {
  const Topology machine = describe_machine("package:2 numa:1 core:2 pu:1");

  EXPECT_EQ(layout(machine, "cores: [{numa: 1, workers: 3}]"), "2[3]");
}

TEST(PlannerTest, WorkerCpusAreSharedOutEvenlyOrPooled) {
  const std::string entry = "cores: [{cpus: [1, 9], worker_cpus: '2-4,10-11', pool: ";
  const Plan pooled = plan(xeon(), entry + "shared}, {}]");

  EXPECT_EQ(layout(xeon(), entry + "per_core}]"), "1[2-4] 9[10-11]");
  EXPECT_EQ(layout(pooled), "1[2-4,10-11] 9[2-4,10-11] 5");
  EXPECT_EQ(pooled.cores[0].pool, pooled.cores[1].pool);
  EXPECT_NE(pooled.cores[1].pool, pooled.cores[2].pool);
  EXPECT_TRUE(pooled.warnings.empty());
}

TEST(PlannerTest, APickedCoreGoesUnderTheCacheOfItsNamedWorkers) {
  EXPECT_EQ(layout(epyc(), "cores: [{count: 2, worker_cpus: [44, 45, 20, 21]}]"),
            "46[44-45] 22[20-21]");
}

TEST(PlannerTest, AnUnknownDeviceIsRefusedUnlessTheTopologyCannotSay) {
  EXPECT_TRUE(mentions(refusal(xeon(), "cores: [{near: mlx5_7}]"), {"no such RDMA device"}));
  EXPECT_TRUE(mentions(warnings(describe_machine("core:2 pu:1"), "device: mlx5_7"),
                       {"cannot say where 'mlx5_7' is"}));
  EXPECT_EQ(warnings(xeon(), "device: soft"), "");
}

TEST(PlannerTest, AConfigBuiltInCodeGetsTheSameChecks) {
  const Config config{
      .wait = static_cast<WaitMode>(7),
      .max_spin = -1us,
      .budget = 0,
      .cores = {{.cpus = {1, 1}, .count = 2}, {.count = 0, .moderation = Moderation{0, 5us}}},
      .all_cores = true,
      .stats_socket = std::string(200, 's'),
  };

  EXPECT_TRUE(
      mentions(refusal_of([&] { make_plan(xeon(), config); }),
               {"wait is 7", "max_spin is -1us", "budget is 0", "all_cores contradicts",
                "at most 107", "cores[0]: 'count: 2' contradicts", "CPU 1 would be used twice",
                "cores[1]: count is 0", "cores[1]: moderation.count is 0"}));
}

TEST(PlannerTest, RandomConfigsUseOnlyAllowedCpusAndShareOneOnlyWhenAllAreTaken) {
  std::mt19937 random(1);
  const auto below = [&](unsigned limit) { return static_cast<unsigned>(random() % limit); };
  Topology machine = xeon();
  for (int round = 0; round < 300; ++round) {
    for (affinity::Cpu& cpu : machine.cpus) cpu.allowed = cpu.id == 7 || below(2) == 0;
    Config config;
    for (unsigned entries = 1 + below(3); entries > 0; --entries) {
      config.cores.push_back(
          {.near = below(2) == 0 ? "" : "mlx5_1", .count = 1 + below(4), .workers = below(4)});
    }

    std::vector<unsigned> threads;
    for (const CorePlan& core : make_plan(machine, config).cores) {
      threads.push_back(core.cpu);
      threads.insert(threads.end(), core.workers.begin(), core.workers.end());
    }
    const std::set used(threads.begin(), threads.end());
    const std::vector<unsigned> allowed = machine.allowed_cpus();
    ASSERT_TRUE(std::includes(allowed.begin(), allowed.end(), used.begin(), used.end())) << round;
    ASSERT_EQ(used.size(), std::min(threads.size(), allowed.size())) << round;
  }
}

TEST(SampleTest, EachFitsItsMachineWithNoWarning) {
  const auto sample = [](const std::string& name, const Topology& machine) {
    const Plan result = make_plan(machine, Config::load("configs/" + name + ".yaml"));
    EXPECT_EQ(result.warnings, std::vector<std::string>{}) << name;
    return layout(result);
  };

  EXPECT_EQ(sample("laptop", from_xml(test::hybrid_desktop())), "4[6]");
  EXPECT_EQ(sample("storage-server", xeon()), "1 2[4-7] 3[4-7] 8[10-13] 9[10-13]");
  EXPECT_EQ(sample("mpi-rank", allowing("44-47", epyc())), "44");
  EXPECT_EQ(sample("kubernetes-pod", with_quota(4, allowing("9-10,25-26", xeon()))),
            "9[25] 10[26]");
}

}  // namespace
}  // namespace cqrt::detail

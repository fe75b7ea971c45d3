// Runs in the guest only: CPUs 0-1 are on node 0, and 2-3 on node 1.

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>
#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <future>
#include <thread>

#include "affinity/claims.h"
#include "affinity/kernel_files.h"
#include "affinity/thread_mask.h"
#include "runtime/config/placement.h"
#include "tests/affinity/expect_text.h"
#include "tests/support/waiting.h"

namespace cqrt {
namespace {

using affinity::affinity_of_thread;
using test::mentions;
using test::refusal_of;
using Numbers = std::vector<unsigned>;

int node_of_page(const void* address) {
  int node = -1;
  syscall(SYS_get_mempolicy, &node, nullptr, 0L, address, long{MPOL_F_NODE | MPOL_F_ADDR});
  return node;
}

/// What the kernel says inside a handler.
struct Sighting {
  Numbers mask{};
  unsigned cpu = 0;
  unsigned node = 0;
  int node_of_batch = -1;
};

Sighting sight_handler(Runtime& runtime, unsigned core, Dispatch dispatch) {
  const testing::SoftDevice soft;
  std::promise<Sighting> sighted;
  const auto look = [&](Batch batch) {
    Sighting sighting{.mask = affinity_of_thread(), .node_of_batch = node_of_page(batch.begin())};
    getcpu(&sighting.cpu, &sighting.node);
    sighted.set_value(sighting);
  };
  const Queue queue = runtime.create_queue(
      runtime.attach(soft.context()), {.dispatch = dispatch, .core = core, .on_completions = look});
  soft.complete(queue.cq(), {});
  return sighted.get_future().get();
}

/// The CPU of every thread of the process that the kernel has pinned to one.
Numbers pinned_threads() {
  Numbers cpus;
  for (const std::string& thread : affinity::list_directory("/proc/self/task")) {
    const Numbers mask = affinity_of_thread(std::stoi(thread));
    if (mask.size() == 1) cpus.push_back(mask[0]);
  }
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

class GuestTest : public ::testing::Test {
 protected:
  void SetUp() override {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets the environment.
    ASSERT_NE(std::getenv("CQRT_TEST_GUEST"), nullptr) << "run this with tools/test --guest";
  }
};

TEST_F(GuestTest, TheKernelHasEachThreadOnItsPlannedCpuOnBothNodes) {
  Runtime runtime(Config::parse("cores: [{numa: 0, workers: 1}, {cpus: 3, worker_cpus: 2}]"));

  Numbers cpus;
  for (const unsigned core : {0U, 1U}) {
    for (const Dispatch dispatch : {Dispatch::core, Dispatch::pool}) {
      const Sighting sighting = sight_handler(runtime, core, dispatch);
      EXPECT_EQ(sighting.mask, Numbers{sighting.cpu});
      EXPECT_EQ(sighting.node, core);
      cpus.push_back(sighting.cpu);
    }
  }
  EXPECT_EQ(cpus, (Numbers{1, 0, 3, 2}));
  EXPECT_EQ(pinned_threads(), (Numbers{0, 1, 2, 3}));
}

TEST_F(GuestTest, NumaPutsThreadsAndRingMemoryOnThatNodeWhereverTheCallerRuns) {
  for (const unsigned numa : {0U, 1U}) {
    std::thread([numa] {
      ASSERT_FALSE(affinity::bind_thread({numa == 0 ? 3U : 0U}));
      Runtime runtime({.cores = {{.numa = numa, .workers = 1}}});

      for (const Dispatch dispatch : {Dispatch::core, Dispatch::pool}) {
        const Sighting sighting = sight_handler(runtime, 0, dispatch);
        EXPECT_EQ(sighting.node, numa);
        EXPECT_EQ(sighting.node_of_batch, static_cast<int>(numa));
      }
    }).join();
  }
}

TEST_F(GuestTest, MemoryIsPlacedForOneCallAndTheThreadGetsItsOwnPolicyBack) {
  const detail::Placement placement({});
  std::thread([&] {
    detail::pin_this_thread(0);
    const unsigned long both_nodes = 0b11;
    constexpr long own_mode = MPOL_BIND | MPOL_F_STATIC_NODES;
    ASSERT_EQ(syscall(SYS_set_mempolicy, own_mode, &both_nodes, 64L), 0);

    const auto place_then_fail = [] {
      const std::vector<char> memory(std::size_t{1} << 20U, 'x');  // Fresh from mmap.
      EXPECT_EQ(node_of_page(&memory.back()), 1);
      throw std::runtime_error("failed");
    };
    EXPECT_EQ(refusal_of([&] { placement.with_memory_on(1, place_then_fail); }), "failed");

    int mode = 0;
    std::array<unsigned long, 16> nodes{};
    ASSERT_EQ(syscall(SYS_get_mempolicy, &mode, nodes.data(), 1024L, 0L, 0L), 0);
    EXPECT_EQ(mode, own_mode);
    EXPECT_EQ(nodes[0], both_nodes);
  }).join();
}

TEST_F(GuestTest, EveryCoreGetsAVectorThatSoftRoceAccepts) {
  Runtime runtime(Config::parse("device: rxe0\nlog_level: error\ncores: [{count: 8}]"));
  const Device device = runtime.open();
  ASSERT_LT(device.context()->num_comp_vectors, 8);

  for (unsigned core = 0; core < 8; ++core) {
    EXPECT_NE(runtime.create_queue(device, {.core = core}).cq(), nullptr);
  }
}

/// The CPU of the first core of each of four processes, which all start their runtimes at once.
Numbers cores_of_four_daemons(const Config& config) {
  std::array<int, 2> gate{};
  std::array<int, 2> answers{};
  EXPECT_EQ(pipe(gate.data()) + pipe(answers.data()), 0);
  std::array<pid_t, 4> daemons{};
  for (pid_t& daemon : daemons) {
    daemon = fork();
    if (daemon != 0) continue;
    close(gate[1]);
    unsigned cpu = 0;
    if (read(gate[0], &cpu, 1) != 0) _exit(1);
    const Runtime runtime(config);
    cpu = runtime.cores()[0].cpu().value();
    if (write(answers[1], &cpu, sizeof cpu) > 0) pause();
    _exit(1);
  }
  for (const int fd : {gate[0], gate[1], answers[1]}) close(fd);
  Numbers cpus(daemons.size());
  for (unsigned& cpu : cpus) EXPECT_GT(read(answers[0], &cpu, sizeof cpu), 0);
  close(answers[0]);
  for (const pid_t daemon : daemons) {
    kill(daemon, SIGKILL);
    waitpid(daemon, nullptr, 0);
  }
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

TEST_F(GuestTest, FourDaemonsThatStartAtOnceTakeACpuEachAndLeaveNoClaimWhenKilled) {
  for (unsigned round = 0; round < 3; ++round) {
    EXPECT_EQ(cores_of_four_daemons({.cores = {{.count = 1}}}), (Numbers{0, 1, 2, 3}));
    EXPECT_EQ(cores_of_four_daemons({}), (Numbers{0, 1, 2, 3}));
  }
  EXPECT_EQ(cores_of_four_daemons({.cores = {{.cpus = {2}}}}), Numbers(4, 2));
  EXPECT_TRUE(affinity::read_claims().empty());
}

/// Moves the process into a new cgroup, below one whose limits it inherits.
class CgroupTest : public GuestTest {
 protected:
  void SetUp() override {
    ASSERT_NO_FATAL_FAILURE(GuestTest::SetUp());
    write(top + "/cgroup.subtree_control", "+cpu +cpuset");
    ASSERT_EQ(mkdir(pod.c_str(), 0755), 0);
    write(pod + "/cgroup.subtree_control", "+cpu +cpuset");
    ASSERT_EQ(mkdir(container.c_str(), 0755), 0);
    write(container + "/cgroup.procs", "0");
    entered = true;
  }

  void TearDown() override {
    if (!entered) return;
    write(top + "/cgroup.procs", "0");
    EXPECT_EQ(rmdir(container.c_str()), 0);
    EXPECT_EQ(rmdir(pod.c_str()), 0);
  }

  static void write(const std::string& file, const std::string& text) {
    EXPECT_TRUE(std::ofstream(file) << text << std::flush) << file;
  }

  const std::string top = "/sys/fs/cgroup";
  const std::string pod = top + "/cqrt-pod";
  const std::string container = pod + "/container";
  bool entered = false;
};

TEST_F(CgroupTest, ARealCpusetIsObeyedAndAThirdCpuIsRefused) {
  write(pod + "/cpuset.cpus", "1-2");
  const Runtime runtime(Config::parse("cores: all"));

  EXPECT_EQ(pinned_threads(), (Numbers{1, 2}));
  EXPECT_TRUE(mentions(refusal_of([] { Runtime(Config::parse("cores: [{cpus: 3}]")); }),
                       {"config:1:16:", "CPU 3 is not available", "allowed CPUs are 1-2"}));
}

TEST_F(CgroupTest, ACoreOnANodeWhoseMemoryIsForbiddenStillWorks) {
  write(pod + "/cpuset.mems", "0");
  Runtime runtime(Config::parse("cores: [{numa: 1, workers: 1}]"));

  const Sighting sighting = sight_handler(runtime, 0, Dispatch::pool);
  EXPECT_EQ(sighting.node, 1U);
  EXPECT_EQ(sighting.node_of_batch, 0);
}

TEST_F(CgroupTest, APinIsAnErrorOnceTheCpusetHasShrunk) {
  write(pod + "/cpuset.cpus", "0-1");

  EXPECT_TRUE(mentions(refusal_of([&] { detail::pin_this_thread(3); }),
                       {"CPU 3", "the thread on CPUs 0-1", "cpuset"}));
}

TEST_F(CgroupTest, PinsOutlastARewrittenCpusetAndTheLossOfOneIsReported) {
  write(pod + "/cpuset.cpus", "0-3");
  test::Journal<std::string> log;
  Runtime runtime(Config::parse("{stall_limit: off, cores: [{cpus: 1, worker_cpus: 2}]}"),
                  {.on_log = [&](LogLevel, std::string_view line) { log.add(std::string(line)); }});
  const auto comes_to = [&](const Numbers& pinned, const char* line) {
    return test::eventually([&] {
      runtime.cores()[0].post([] {});  // An idle runtime does not look.
      return pinned_threads() == pinned &&
             (line == nullptr || std::ranges::any_of(log.all(), [&](const std::string& each) {
                return each.starts_with(line);
              }));
    });
  };

  write(pod + "/cpuset.cpus", "0-2");
  EXPECT_TRUE(comes_to({1, 2}, nullptr));  // Since Linux 6.2, the kernel keeps these pins.
  write(pod + "/cpuset.cpus", "2-3");
  EXPECT_TRUE(comes_to({2}, "threads have lost their pin to CPU 1, and run on CPUs 2-3"));
  write(pod + "/cpuset.cpus", "0-3");
  EXPECT_TRUE(comes_to({1, 2}, "threads are pinned to CPU"));
}

TEST_F(CgroupTest, AMaskThatTheHostGaveACoreAtItsStartIsLeftAlone) {
  const auto widen_first = [](const Core& core) {
    if (core.index() != 0) return;
    EXPECT_FALSE(affinity::bind_thread({1, 2}));
  };
  Runtime runtime(Config::parse("cores: [{cpus: '1,3'}]"), {.on_start = widen_first});
  runtime.cores()[1].post([] { static_cast<void>(affinity::bind_thread({2, 3})); });
  static_cast<void>(sight_handler(runtime, 1, Dispatch::core));

  EXPECT_TRUE(test::eventually(
      [&] { return sight_handler(runtime, 1, Dispatch::core).mask == Numbers{3}; }));
  EXPECT_EQ(sight_handler(runtime, 0, Dispatch::core).mask, (Numbers{1, 2}));
}

TEST_F(CgroupTest, AllowedCpusFreesTheRuntimeFromAPinnedMainThreadWithinTheCpuset) {
  write(pod + "/cpuset.cpus", "0-2");
  ASSERT_FALSE(affinity::bind_thread({0}));
  std::string warnings;
  const auto on_log = [&](LogLevel, std::string_view line) { warnings += line; };
  EXPECT_EQ(Runtime({.wait = WaitMode::busy}, {.on_log = on_log}).cores()[0].cpu(), 0U);
  EXPECT_TRUE(mentions(warnings, {"pinned to CPU 0", "the cgroup allows CPUs 0-2"}));
  {
    Runtime runtime(Config::parse("{allowed_cpus: cgroup, cores: [{cpus: 2, workers: 1}]}"));
    EXPECT_EQ(sight_handler(runtime, 0, Dispatch::core).mask, Numbers{2});
    EXPECT_EQ(sight_handler(runtime, 0, Dispatch::pool).mask, Numbers{1});
    EXPECT_EQ(pinned_threads(), (Numbers{0, 1, 2})) << "the main thread keeps its pin";
  }
  EXPECT_EQ(Runtime(Config::parse("{allowed_cpus: 2-3, cores: all}")).cores().size(), 1U);

  write(top + "/cgroup.procs", "0");
  EXPECT_FALSE(affinity::bind_thread({0, 1, 2, 3}));
}

TEST_F(CgroupTest, ARealQuotaLimitsTheThreadsAndExplicitNumbersWinWithAWarning) {
  write(pod + "/cpu.max", "200000 100000");
  {
    const Runtime runtime(Config::parse("cores: all"));
    EXPECT_EQ(pinned_threads().size(), 2U);
  }

  std::string warnings;
  const auto on_log = [&](LogLevel level, std::string_view line) {
    if (level == LogLevel::warning) warnings += line;
  };
  EXPECT_EQ(Runtime(Config::parse("cores: [{count: 3}]"), {.on_log = on_log}).cores().size(), 3U);
  EXPECT_TRUE(mentions(warnings, {"3 threads run under a CPU quota of 2"}));
}

}  // namespace
}  // namespace cqrt

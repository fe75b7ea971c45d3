// A running Runtime, with the kernel and the device as witnesses of where things went.

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>
#include <gtest/gtest.h>
#include <oneapi/tbb/parallel_for.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "affinity/claims.h"
#include "affinity/host.h"
#include "affinity/thread_mask.h"
#include "runtime/config/placement.h"
#include "tests/affinity/expect_text.h"
#include "tests/affinity/fake_root.h"
#include "tests/affinity/machines.h"
#include "tests/support/waiting.h"

namespace cqrt {
namespace {

using namespace std::chrono_literals;
using affinity::affinity_of_thread;
using test::mentions;
using test::refusal_of;
using Numbers = std::vector<unsigned>;

Config quiet(const std::string& yaml) { return Config::parse("log_level: error\n" + yaml); }

/// How many of eight cores put their CQs on each vector.
Numbers cores_per_vector(unsigned vectors) {
  const testing::SoftDevice soft({.vectors = vectors});
  Runtime runtime(quiet("cores: [{count: 8}]"));
  const Device device = runtime.attach(soft.context());
  Numbers cores(vectors);
  for (unsigned core = 0; core < 8; ++core) {
    const Queue queue = runtime.create_queue(device, {.core = core});
    ++cores.at(soft.settings(queue.cq()).vector);
  }
  return cores;
}

TEST(VectorTest, VectorsAreSpreadAndInRange) {
  EXPECT_EQ(cores_per_vector(8), Numbers(8, 1));
  EXPECT_EQ(cores_per_vector(3), (Numbers{3, 3, 2}));
  EXPECT_EQ(cores_per_vector(1), Numbers{8});
}

TEST(VectorTest, ANamedVectorIsUsedWhereItExistsAndRefusedWithTheRangeWhereNot) {
  const testing::SoftDevice large({.vectors = 8});
  const testing::SoftDevice small({.vectors = 3});
  Runtime runtime(quiet("cores: [{vector: 3}]"));

  EXPECT_TRUE(mentions(refusal_of([&] { static_cast<void>(runtime.attach(small.context())); }),
                       {"config:2:18: vector is 3", "vectors 0 to 2"}));
  const Queue queue = runtime.create_queue(runtime.attach(large.context()), {});
  EXPECT_EQ(large.settings(queue.cq()).vector, 3U);
}

TEST(PlacementTest, APinThatDoesNotTakeIsAnError) {
  const detail::Placement placement({});
  std::thread([&] {
    const Numbers allowed = affinity_of_thread();
    EXPECT_TRUE(mentions(refusal_of([&] { detail::pin_this_thread(8000); }), {"CPU 8000"}));

    detail::pin_this_thread(allowed.front());
    EXPECT_EQ(affinity_of_thread(), Numbers{allowed.front()});
    placement.unpin_this_thread();
    EXPECT_EQ(affinity_of_thread(), allowed);
  }).join();
}

TEST(PlacementTest, ARuntimeRefusesAnUnknownDeviceAndACpuThatIsNotThere) {
  EXPECT_TRUE(
      mentions(refusal_of([] { Runtime({.device = "none0", .cores = {{.cpus = {8000}}}}); }),
               {"'none0': no such RDMA device", "CPU 8000 is not available"}));
}

TEST(PlacementTest, ARuntimeClaimsTheCpusOfItsOwnThreadsWhileItLives) {
  const auto own_claims = [] {
    std::vector<affinity::Claim> claims = affinity::read_claims();
    std::erase_if(claims, [](const affinity::Claim& claim) { return claim.process != getpid(); });
    return claims;
  };
  {
    const Runtime runtime(quiet("cores: [{workers: 1}]"));
    const Core& core = runtime.cores()[0];
    const std::vector<affinity::Claim> expected{{core.cpu().value(), false, getpid()},
                                                {core.workers()[0], true, getpid()}};
    EXPECT_TRUE(std::ranges::is_permutation(own_claims(), expected));
  }
  const Runtime driven_by_the_host(quiet(""), {.host_cores = 1});
  EXPECT_TRUE(own_claims().empty());
}

/// A runtime with one core, whose thread's mask the test changes as the kernel would.
class PinTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (allowed.size() < 2) GTEST_SKIP() << "needs two CPUs";
  }

  void move_core_to(const Numbers& cpus) {
    // It may be pinned again before the call has read the mask back.
    on_core([&] { static_cast<void>(affinity::bind_thread(cpus)); });
  }
  Numbers mask_of_core() {
    Numbers mask;
    on_core([&] { mask = affinity_of_thread(); });
    return mask;
  }
  void on_core(const std::function<void()>& function) {
    const auto task = std::make_shared<std::packaged_task<void()>>(function);
    const std::future<void> done = task->get_future();
    ASSERT_FALSE(runtime.cores()[0].post([task] { (*task)(); }));
    done.wait();
  }

  const Numbers allowed = affinity_of_thread();
  test::Journal<std::string> log;
  Runtime runtime{Config::parse(std::string("cores: [{count: 1}]\nstall_limit: ") + GetParam()),
                  {.on_log = [this](LogLevel, std::string_view line) {
                    if (mentions(std::string(line), {" pin"})) log.add(std::string(line));
                  }}};
  const unsigned cpu = runtime.cores()[0].cpu().value();
};
INSTANTIATE_TEST_SUITE_P(WithStallLimit, PinTest, ::testing::Values("1s", "off", "1h"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(PinTest, AThreadThatIsMovedAwayIsLeftThereAndPinnedAgainOnceItsMaskHasItsCpu) {
  const unsigned other = allowed[allowed[0] == cpu ? 1 : 0];
  move_core_to({other});
  ASSERT_TRUE(test::eventually([&] { return !mask_of_core().empty() && log.size() != 0; }));
  EXPECT_TRUE(mentions(log.at(0), {"lost their pin to CPU " + std::to_string(cpu),
                                   "run on CPU " + std::to_string(other)}));
  EXPECT_EQ(mask_of_core(), Numbers{other});

  move_core_to(allowed);
  ASSERT_TRUE(test::eventually([&] { return mask_of_core() == Numbers{cpu}; }));
  ASSERT_TRUE(log.reaches(2));
  EXPECT_TRUE(mentions(log.at(1), {"pinned to CPU " + std::to_string(cpu) + " again"}));
}

using Variables = std::map<std::string, std::string>;

/// Starts a runtime and checks its pin. Returns the machine as cqrt saw it.
std::string start_with(const Variables& variables) {
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  std::string seen;
  const std::string refusal = refusal_of([&] {
    Numbers mask;
    const Runtime runtime(quiet(""),
                          {.on_start = [&](const Core&) { mask = affinity_of_thread(); }});
    EXPECT_EQ(mask, Numbers{runtime.cores()[0].cpu().value()});
    const affinity::Topology host = affinity::read_host();
    for (const affinity::Cpu& cpu : host.cpus) {
      for (const unsigned part : {cpu.id, cpu.physical, cpu.cache, cpu.numa}) {
        seen += std::to_string(part) + ' ';
      }
    }
  });
  for (const auto& [name, value] : variables) {
    EXPECT_STREQ(std::getenv(name.c_str()), value.c_str());
    unsetenv(name.c_str());
  }
  // NOLINTEND(concurrency-mt-unsafe)
  EXPECT_EQ(refusal, "");
  return seen;
}

TEST(PlacementTest, WhateverALauncherTellsHwlocTheRuntimeSeesThisMachineAndPinsItsCore) {
  const test::FakeRoot files;
  const std::string stale = files.write("/stale.xml", test::machine_with_gaps());
  const std::string usual = start_with({});
  const std::vector<Variables> cases{
      {{"HWLOC_XMLFILE", stale}},
      {{"HWLOC_XMLFILE", stale}, {"HWLOC_THISSYSTEM", "1"}},
      {{"HWLOC_XMLFILE", files.path() + "/missing.xml"}},
      {{"HWLOC_XMLFILE", files.write("/new.xml", "<topology version=\"9.0\"></topology>")}},
      {{"HWLOC_THISSYSTEM", "0"}},
      {{"HWLOC_SYNTHETIC", "core:1 pu:1(indexes=8000)"}},
      {{"HWLOC_FSROOT", files.path()}},
      {{"HWLOC_CPUID_PATH", files.path()}},
      {{"HWLOC_COMPONENTS", "stop"}},
      {{"HWLOC_COMPONENTS", "xml"}, {"HWLOC_XMLFILE", stale}},
      {{"HWLOC_ALLOW", "all"}, {"HWLOC_THISSYSTEM_ALLOWED_RESOURCES", "1"}},
  };

  for (const Variables& variables : cases) {
    SCOPED_TRACE(::testing::PrintToString(variables));
    EXPECT_EQ(start_with(variables), usual);
  }
}

#ifdef __SANITIZE_THREAD__
// libtbb is not instrumented, so each task that another thread steals would look like a race.
constexpr int loop_length = 1;
#else
constexpr int loop_length = 64;
#endif

/// The affinity masks that threads were seen with.
class Masks {
 public:
  void add_this_threads() {
    const std::scoped_lock lock(mutex_);
    masks_.insert(affinity_of_thread());
  }
  std::set<Numbers> all() {
    const std::scoped_lock lock(mutex_);
    return masks_;
  }

 private:
  std::mutex mutex_;
  std::set<Numbers> masks_;
};

TEST(PlacementTest, PooledHandlersStayOnTheirPoolsCpusAndTheHostsTbbThreadsKeepTheirAffinity) {
  const Numbers host_cpus = affinity_of_thread();
  Masks of_handlers;
  Masks of_host;
  std::atomic<unsigned> handled = 0;
  const testing::SoftDevice soft;
  Runtime runtime(quiet("cores: [{workers: 2}]"));
  const Queue queue = runtime.create_queue(
      runtime.attach(soft.context()),
      {.dispatch = Dispatch::parallel, .on_completions = [&](Batch batch) {
         // The handler's own TBB work, too, must stay in the pool.
         tbb::parallel_for(0, loop_length, [&](int) { of_handlers.add_this_threads(); });
         handled += static_cast<unsigned>(batch.size());
         handled.notify_one();
       }});

  constexpr unsigned burst = 32;
  for (unsigned round = 1; round <= 20; ++round) {
    for (unsigned entry = 0; entry < burst; ++entry) soft.complete(queue.cq(), {});
    tbb::parallel_for(0, loop_length, [&](int) { of_host.add_this_threads(); });
    for (unsigned seen = 0; (seen = handled) < round * burst;) handled.wait(seen);
    std::this_thread::sleep_for(2ms);  // The silence, in which workers fall asleep.
  }

  const auto pool = runtime.cores()[0].workers();
  for (const Numbers& mask : of_handlers.all()) {
    ASSERT_EQ(mask.size(), 1U);
    EXPECT_NE(std::find(pool.begin(), pool.end(), mask[0]), pool.end()) << "CPU " << mask[0];
  }
  EXPECT_EQ(of_host.all(), std::set<Numbers>{host_cpus});
}

}  // namespace
}  // namespace cqrt

// Every slow call is reported, and workers account for their time.

#include <cqrt/timer.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <string>
#include <thread>

#include "runtime/base/activity.h"
#include "tests/support/circuit.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

// A loaded machine can make any call slow, so the tests look for the one that they have made slow.

/// A rig whose slow calls are kept.
struct Watched {
  explicit Watched(unsigned workers, std::chrono::nanoseconds limit)
      : options{.workers = workers,
                .soft = testing::SoftOptions{},
                .runtime = {.on_slow = calls.recorder()},
                .adjust = [limit](Config& config) { config.slow_limit = limit; }} {}

  void set_limit(std::chrono::nanoseconds limit) const {
    Config config = config_for(options);
    config.slow_limit = limit;
    rig.runtime->reconfigure(config);
  }
  [[nodiscard]] bool reports(const std::function<bool(const SlowCall&)>& wanted) const {
    return eventually([&] { return std::ranges::any_of(calls.all(), wanted); });
  }

  Journal<SlowCall> calls;
  RigOptions options;
  Rig rig{options};
};

class SlowCalls : public ::testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(OnTheCoreAndInThePool, SlowCalls, ::testing::Values(0U, 1U));

TEST_P(SlowCalls, OneAmongAMillionIsReportedWithALimitThatWasSetUnderTraffic) {
  const Watched watched(GetParam(), {});
  std::atomic<std::uint64_t> calls = 0;
  std::atomic<std::uint64_t> slow_one = UINT64_MAX;
  Circuit circuit(watched.rig, {.name = "disk"}, [&](Batch) {
    if (++calls == slow_one) std::this_thread::sleep_for(400ms);
  });
  circuit.start(1);
  ASSERT_TRUE(circuit.goes_on());
  watched.set_limit(300ms);
#if defined(__OPTIMIZE__)
  constexpr std::uint64_t total = 1'000'000;
#else
  constexpr std::uint64_t total = 20'000;
#endif
  // Parked meanwhile, so that it cannot pass the call before that is chosen.
  ASSERT_TRUE(circuit.drains());
  slow_one = calls + total / 2 + 1;
  circuit.start(1);
  ASSERT_TRUE(circuit.goes_on(total));
  ASSERT_TRUE(circuit.drains());

  ASSERT_TRUE(watched.reports([&](const SlowCall& call) {
    return call.ran >= 400ms && call.queue == "disk" && call.queue_id == circuit.queue.stats().id &&
           call.thread == (GetParam() == 0 ? "cqrt-core0" : "cqrt-pool0.0");
  }));
  const Stats stats = watched.rig.runtime->stats();
  EXPECT_LT(stats.slow_calls, 10U);
  EXPECT_GE(stats.queues[0].slow_calls, 1U);
  EXPECT_EQ(stats.slow_limit, 300ms);
  EXPECT_TRUE(std::ranges::any_of(stats.latest_slow_calls,
                                  [](const SlowCall& call) { return call.ran >= 400ms; }));
  EXPECT_FALSE(watched.rig.logged("was slow"));
}

TEST_P(SlowCalls, EveryKindOfCallbackIsTimed) {
  const Watched watched(GetParam(), 2ms);
  const auto dawdle = [] { std::this_thread::sleep_for(5ms); };
  const auto is_reported = [&](const std::string& queue) {
    return watched.reports(
        [&](const SlowCall& call) { return call.queue == queue && call.ran >= 5ms; });
  };
  const Rig& rig = watched.rig;
  const Queue entries = rig.queue({.name = "entries", .on_entries = [&](Entries all) {
                                     for ([[maybe_unused]] const Entry& entry : all) dawdle();
                                   }});
  rig.inject(entries, 0);
  EXPECT_TRUE(is_reported("entries"));

  const Queue posts = rig.queue({.name = "post", .on_completions = [](Batch) {}});
  posts.post(dawdle);
  EXPECT_TRUE(is_reported("post"));

  const Queue timers = rig.queue({.name = "timer", .on_completions = [](Batch) {}});
  Timer timer(timers, dawdle);
  timer.start(0ms);
  EXPECT_TRUE(is_reported("timer"));

  rig.runtime->cores()[0].post(dawdle);
  EXPECT_TRUE(is_reported(""));
}

TEST_P(SlowCalls, NoneIsReportedOnceTheLimitIsOffAgain) {
  const Watched watched(GetParam(), 1ns);
  Circuit circuit(watched.rig, {});
  circuit.start();
  ASSERT_TRUE(watched.calls.reaches(100));
  watched.set_limit({});
  ASSERT_TRUE(circuit.goes_on());
  const std::size_t reported = watched.calls.size();

  ASSERT_TRUE(circuit.goes_on(2000));
  EXPECT_EQ(watched.calls.size(), reported);
}

TEST(SlowCall, OneThatWaitedForAWorkerSaysSoAndDoesNotPushOutTheOneThatItWaitedFor) {
  const Watched watched(1, 20ms);
  const Rig& rig = watched.rig;
  Latch latch;
  const Queue culprit =
      rig.queue({.name = "culprit", .on_completions = [&](Batch) { latch.wait(); }});
  std::array<Queue, 20> victims;
  rig.inject(culprit, 0);
  ASSERT_TRUE(latch.holds());
  for (Queue& victim : victims) {
    victim = rig.queue({.name = "victim", .on_completions = [](Batch) {}});
    rig.inject(victim, 0);
  }
  ASSERT_TRUE(rig.falls_asleep());
  ASSERT_TRUE(eventually([&] { return victims.back().stats().ring_fill == 1; }));
  std::this_thread::sleep_for(30ms);  // This is the wait that is to be measured.
  latch.open();

  ASSERT_TRUE(watched.calls.reaches(1 + victims.size()));
  EXPECT_EQ(watched.calls.at(0).queue, "culprit");
  EXPECT_GE(watched.calls.at(0).ran, 30ms);
  EXPECT_EQ(watched.calls.at(1).queue, "victim");
  EXPECT_GE(watched.calls.at(1).waited, 30ms);
  const std::vector<SlowCall> latest = rig.runtime->stats().latest_slow_calls;
  EXPECT_LE(latest.size(), 16U);
  EXPECT_EQ(latest.back().queue, "culprit");
}

TEST(SlowCall, AQueuesOwnEarlierCallIsNoWait) {
  for (const Dispatch dispatch : {Dispatch::pool, Dispatch::parallel}) {
    const Watched watched(1, 1ns);
    Latch latch;
    const Queue queue = watched.rig.queue(
        {.budget = 1, .dispatch = dispatch, .on_completions = [&](Batch) { latch.wait(); }});
    watched.rig.inject(queue, 0, 3);
    ASSERT_TRUE(latch.holds() && eventually([&] { return queue.stats().ring_fill == 3; }));
    latch.open();
    ASSERT_TRUE(watched.calls.reaches(3));
    EXPECT_EQ(watched.calls.at(1).waited + watched.calls.at(2).waited, 0ns);
  }
}

TEST(SlowCall, WithoutTheHookAFewAreLoggedAndAllAreCounted) {
  Rig rig(
      {.soft = testing::SoftOptions{}, .adjust = [](Config& config) { config.slow_limit = 1ns; }});
  {
    Circuit circuit(rig, {.name = "two\nlines{}"});
    circuit.start(1);
    ASSERT_TRUE(circuit.goes_on(1000));
    ASSERT_TRUE(circuit.drains());
    EXPECT_GE(circuit.queue.stats().slow_calls, 1000U);
  }
  rig.runtime.reset();  // Flushes the log.

  EXPECT_TRUE(rig.logged("a callback of queue 'two\\x0alines{}' was slow", "thread 'cqrt-core0'"));
  EXPECT_LT(rig.log.size(), 100U);
}

TEST(SlowCall, AHookThatThrowsIsLoggedAndHarmsNoQueue) {
  Rig rig({.soft = testing::SoftOptions{},
           .runtime = {.on_slow = [](const SlowCall&) { throw std::runtime_error("oops"); }},
           .adjust = [](Config& config) { config.slow_limit = 1ns; }});
  Circuit circuit(rig, {});
  circuit.start();
  ASSERT_TRUE(circuit.goes_on(2000));
  EXPECT_TRUE(circuit.drains());
  EXPECT_TRUE(eventually([&] { return rig.logged("on_slow threw: oops"); }));
}

TEST(CallTimer, CarriesNothingOverACallThatWasNotTimedOrOverIdleness) {
  using detail::Since;
  detail::CallTimer timer;
  timer.set_limit(INT64_MAX);
  detail::CallTimes times;
  ASSERT_FALSE(timer.stop(1, detail::read_ticks(), times));
  detail::Ticks later = detail::read_ticks();
  ASSERT_TRUE(eventually([&, before = later] { return (later = detail::read_ticks()) > before; }));

  EXPECT_LT(timer.start(1, Since::poll_only, times), later);
  EXPECT_GE(timer.start(1, Since::anything, times), later);
  EXPECT_GE(timer.start(2, Since::poll_only, times), later);
  timer.forget();
  EXPECT_GE(timer.start(1, Since::poll_only, times), later);
  timer.begin_turn(1, /*ready_at=*/1);
  timer.start(2, Since::anything, times);
  EXPECT_EQ(times.waited, 0);
  timer.start(1, Since::poll_only, times);
  EXPECT_GT(times.waited, 0);
}

TEST(Workers, OneThatIsBlockedNamesItsQueueAndWorksWithoutUsingItsCpu) {
  const Rig rig({.workers = 1, .soft = testing::SoftOptions{}});
  const auto worker = [&] { return rig.runtime->stats().cores[0].workers.at(0); };
  Latch latch;
  const Queue queue = rig.queue({.name = "disk", .on_completions = [&](Batch) { latch.wait(); }});
  rig.inject(queue, 0);
  ASSERT_TRUE(latch.holds());

  const WorkerStats before = worker();
  ASSERT_TRUE(eventually([&] { return worker().working > before.working + 100ms; }));
  const WorkerStats blocked = worker();
  latch.open();
  EXPECT_EQ(blocked.queue, "disk");
  EXPECT_EQ(blocked.queue_id, queue.stats().id);
  EXPECT_EQ(blocked.cpu, rig.runtime->cores()[0].workers()[0]);
  EXPECT_EQ(blocked.spinning + blocked.asleep, before.spinning + before.asleep);
  EXPECT_GT(blocked.cpu_time, 0ms);
  EXPECT_LT(blocked.cpu_time - before.cpu_time, 50ms);

  ASSERT_TRUE(eventually([&] { return worker().asleep > blocked.asleep; }));
  EXPECT_EQ(worker().queue_id, 0U);
}

TEST(Workers, EachCoreOfASharedPoolListsThemAndNamesTheFirst) {
  const Runtime runtime(
      Config::parse("{log_level: off, cores: [{count: 2, workers: 1, pool: shared}]}"),
      {.host_cores = 1});
  const std::vector<CoreStats> cores = runtime.stats().cores;
  EXPECT_EQ(std::pair(cores[1].pool, cores[1].workers.size()), std::pair(0U, std::size_t{2}));
  EXPECT_EQ(std::pair(cores[2].pool, cores[2].workers.size()), std::pair(2U, std::size_t{0}));
}

}  // namespace
}  // namespace cqrt::test

// Each setting changes under traffic, or the whole config is refused.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/circuit.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

/// A rig that remembers its config.
struct Tunable : Rig {
  explicit Tunable(const RigOptions& options) : Rig(options), config(config_for(options)) {}

  void change(const std::function<void(Config&)>& edit) {
    edit(config);
    runtime->reconfigure(config);
  }

  Config config;
};

RigOptions on_soft(unsigned workers = 0) {
  return {.workers = workers, .soft = testing::SoftOptions{.moderation = true}};
}

class Reconfigure : public ::testing::TestWithParam<unsigned> {};
INSTANTIATE_TEST_SUITE_P(OnTheCoreAndInThePool, Reconfigure, ::testing::Values(0U, 1U));

TEST_P(Reconfigure, TrafficLosesNothingWhileEverySettingChanges) {
  Tunable rig({.workers = GetParam()});
  Circuit circuit(rig, {});
  circuit.start();
  for (unsigned round = 0; round < 24; ++round) {
    rig.change([round](Config& config) {
      config.wait = static_cast<WaitMode>(round % 3);
      config.max_spin = round % 4 * 1ms;
      config.budget = config.ack_batch = 1 + round * round;
      config.moderation = Moderation{round % 2, round % 2 * 1us};
      config.log_level = static_cast<LogLevel>(round % 6);
      config.stall_limit = config.slow_limit = round % 5 * 1ms;
    });
    ASSERT_TRUE(circuit.goes_on(40));
  }
  EXPECT_TRUE(circuit.drains());
}

TEST_P(Reconfigure, ABudgetReachesAHotQueueUnlessThatHasItsOwn) {
  Tunable rig(on_soft(GetParam()));
  std::atomic<std::size_t> usual = 0;
  std::atomic<std::size_t> own = 0;
  Circuit first(rig, {}, [&](Batch batch) { usual = batch.size(); });
  Circuit second(rig, {.budget = 5}, [&](Batch batch) { own = batch.size(); });
  first.start(32);
  second.start(32);
  for (const unsigned budget : {2U, 3U}) {
    rig.change([budget](Config& config) { config.budget = budget; });
    ASSERT_TRUE(eventually([&] { return usual == budget; }));
    ASSERT_TRUE(first.goes_on(2000));
    EXPECT_LE(usual, budget);
    EXPECT_TRUE(eventually([&] { return own == 5; }));
  }
}

TEST_P(Reconfigure, AHandlerMayDoIt) {
  Tunable rig(on_soft(GetParam()));
  Circuit circuit(rig, {}, [&](Batch) {
    rig.change([](Config& config) { config.budget = config.budget % 7 + 1; });
  });
  circuit.start();
  EXPECT_TRUE(circuit.goes_on(1000));
  EXPECT_TRUE(circuit.drains());
}

TEST(Reconfigured, ThreadsThatSleepBeginToSpinAndThenSleepAgain) {
  Tunable rig(on_soft(1));
  const Queue queue = rig.queue({.on_completions = [](Batch) {}});
  const auto both = [&](const auto& goes_on) {
    return eventually([&] {
      const CoreStats before = rig.runtime->stats().cores[0];
      const CoreStats after = rig.runtime->stats().cores[0];
      return goes_on(before, after) && goes_on(before.workers[0], after.workers[0]);
    });
  };
  const auto sleeps = [](const auto& before, const auto& after) {
    return after.asleep > before.asleep && after.spinning == before.spinning;
  };
  ASSERT_TRUE(both(sleeps));

  rig.change([](Config& config) { config.cores[0].wait = WaitMode::busy; });
  EXPECT_TRUE(both([](const auto& before, const auto& after) {
    return after.asleep == before.asleep && after.spinning > before.spinning;
  }));
  EXPECT_TRUE(eventually([&] { return rig.runtime->stats().cores[0].hot_queues == 1; }));

  rig.change([](Config& config) { config.cores[0].wait = WaitMode::event; });
  EXPECT_TRUE(both(sleeps));
}

TEST(Reconfigured, MaxSpinBoundsTheWindow) {
  Tunable rig(on_soft());
  Sequence sequence;
  const Queue queue = rig.queue({.on_completions = sequence.handler()});
  const auto window_after_a_completion = [&] {
    const std::uint64_t count = sequence.count();
    rig.inject(queue, count);
    EXPECT_TRUE(sequence.reaches(count + 1));
    return rig.runtime->stats().cores[0].spin_window;
  };
  rig.change([](Config& config) { config.max_spin = 10s; });
  ASSERT_TRUE(eventually([&] { return window_after_a_completion() > 0s; }));
  rig.change([](Config& config) { config.max_spin = 0s; });
  EXPECT_TRUE(eventually([&] { return window_after_a_completion() == 0s; }));
}

TEST(Reconfigured, AckBatchReachesAnOpenQueue) {
  Tunable rig({.wait = WaitMode::event, .soft = testing::SoftOptions{}});
  Sequence sequence;
  const Queue queue = rig.queue({.on_completions = sequence.handler()});
  const auto acks_after_an_event = [&] {
    EXPECT_TRUE(rig.falls_asleep());
    const std::uint64_t count = sequence.count();
    rig.inject(queue, count);
    EXPECT_TRUE(sequence.reaches(count + 1));
    return queue.stats().ack_calls;
  };
  EXPECT_EQ(acks_after_an_event(), 0U);
  rig.change([](Config& config) { config.ack_batch = 1; });
  EXPECT_EQ(acks_after_an_event(), 1U);
  EXPECT_EQ(acks_after_an_event(), 2U);
}

TEST(Reconfigured, ModerationReachesQueuesThatAreBeingCreatedAndGoesOffAgain) {
  Tunable rig(on_soft());
  std::vector<Queue> queues;
  std::atomic<bool> created = false;
  std::jthread creator([&] {
    while (queues.size() < 300) queues.push_back(rig.queue({.depth = 1}));
    created = true;
  });
  unsigned count = 0;
  const auto all_have = [&](unsigned wanted) {
    return std::ranges::all_of(queues, [&](const Queue& queue) {
      return rig.soft->settings(queue.cq()).moderation_count == wanted;
    });
  };
  do {
    count = count % 1000 + 1;
    rig.change([count](Config& config) { config.moderation = Moderation{count, 8us}; });
  } while (!created);
  creator.join();
  EXPECT_TRUE(all_have(count));

  rig.change([](Config& config) { config.moderation.reset(); });
  EXPECT_TRUE(all_have(0));
}

TEST(Reconfigured, TheLogAndTheWatchdogComeOnForACallbackThatIsAlreadyStuckAndGoOffAgain) {
  RigOptions options = on_soft();
  options.adjust = [](Config& config) {
    config.log_level = LogLevel::off;
    config.stall_limit = {};
  };
  Tunable rig(options);
  Latch latch;
  const Queue queue = rig.queue({.name = "disk", .on_completions = [&](Batch) { latch.wait(); }});
  rig.inject(queue, 0);
  ASSERT_TRUE(latch.holds());
  const auto is_stuck = [&] { return !rig.runtime->stats().cores[0].stuck.empty(); };

  rig.change([](Config& config) {
    config.log_level = LogLevel::warning;
    config.stall_limit = 5ms;
  });
  EXPECT_TRUE(eventually([&] { return is_stuck() && rig.logged("'disk' has held"); }));
  rig.change([](Config& config) { config.stall_limit = {}; });
  EXPECT_TRUE(eventually([&] { return !is_stuck(); }));
  latch.open();
}

TEST(Reconfigured, ACoreThatTheHostDrivesFollowsTheTopLevel) {
  Runtime runtime({}, {.host_cores = 1});
  runtime.reconfigure({.wait = WaitMode::busy});
  runtime.cores()[0].poll();
  EXPECT_EQ(runtime.stats().cores[0].spin_window, std::chrono::nanoseconds::max());
}

TEST(Refused, AConfigThatIsFaultyOrMovesThreadsChangesNothingAndItsKeysAreNamed) {
  Runtime runtime(Config::parse("cores: [{workers: 1}]\nlog_level: error"));
  const auto refusal_of = [&](Config config) {
    config.slow_limit = 1s;
    Error error = error_from([&] { runtime.reconfigure(config); });
    EXPECT_EQ(error.code(), std::errc::invalid_argument);
    EXPECT_EQ(runtime.stats().slow_limit, 0s);
    return error;
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"cores: [{workers: 2}]", ":1:19: 'workers' differs"},
      {"cores: [{workers: 1}, {count: 1}]", "'cores'"},
      {"cores: all", "'cores'"},
      {"", "'cores'"},
      {"cores: [{workers: 1, count: 2}]", "'count'"},
      {"cores: [{workers: 1, cpus: 0}]", "'cpus'"},
      {"cores: [{workers: 1, numa: 0}]", "'numa'"},
      {"cores: [{workers: 1, near: soft}]", "'near'"},
      {"cores: [{workers: 1, group: g}]", "'group'"},
      {"cores: [{workers: 1, pool: shared}]", "'pool'"},
      {"cores: [{workers: 1, vector: 0}]", "'vector'"},
      {"cores: [{worker_cpus: 0}]", "'worker_cpus'"},
      {"cores: [{workers: 1}]\ndevice: soft", "'device'"},
      {"cores: [{workers: 1}]\nstats_socket: s", "'stats_socket'"},
      {"cores: [{workers: 1}]\nallowed_cpus: cgroup", "'allowed_cpus'"},
  };
  for (const auto& [yaml, key] : cases) {
    const Error error = refusal_of(Config::parse(yaml));
    EXPECT_TRUE(mentions(error, key)) << yaml << ": " << error.what();
  }
  const Error both = refusal_of({.budget = 0, .cores = {{.workers = 3}}});
  EXPECT_TRUE(mentions(both, "budget") && mentions(both, "cores[0]: 'workers'")) << both.what();

  runtime.reconfigure(Config::parse("{cores: [{workers: 1, count: 1}], slow_limit: 2 s}"));
  EXPECT_EQ(runtime.stats().slow_limit, 2s);
}

}  // namespace
}  // namespace cqrt::test

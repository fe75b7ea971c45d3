// Statistics and the watchdog's reports.

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <numeric>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftOptions;

std::uint64_t samples_in(const Histogram& histogram) {
  return std::accumulate(histogram.buckets.begin(), histogram.buckets.end(), std::uint64_t{0});
}

TEST(Statistics, EqualTheSoftwareDevicesOwnCounts) {
  const Rig rig(
      {.workers = 1, .wait = WaitMode::event, .soft = SoftOptions{}, .adjust = [](Config& config) {
         config.ack_batch = 10;
       }});
  std::atomic<unsigned> handled = 0;
  const auto handler = [&](Batch batch) { handled += static_cast<unsigned>(batch.size()); };
  const Queue first = rig.queue({.name = "first", .on_completions = handler});
  const Queue second =
      rig.queue({.name = "second", .dispatch = Dispatch::core, .on_completions = handler});
  for (unsigned round = 1; round <= 130; ++round) {
    ASSERT_TRUE(rig.falls_asleep());
    ibv_wc entry{};
    entry.status = round % 10 == 0 ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS;
    rig.soft->complete(first.cq(), entry);
    rig.inject(second, 0, 3);
    ASSERT_TRUE(eventually([&] { return handled == 4 * round; }));
  }
  ASSERT_TRUE(rig.falls_asleep());

  const Stats stats = rig.runtime->stats();
  const testing::SoftCounts device = rig.soft->counts();
  ASSERT_EQ(stats.queues.size(), 2U);
  const QueueStats& one = stats.queues[0];
  const QueueStats& two = stats.queues[1];
  EXPECT_EQ(one.name + two.name, "firstsecond");
  EXPECT_EQ(one.completions, 130U);
  EXPECT_EQ(one.completions + two.completions, device.completions);
  EXPECT_EQ(one.events + two.events, device.events);
  EXPECT_EQ(one.ack_calls + two.ack_calls, device.ack_calls);
  EXPECT_EQ(one.errors, (std::map<ibv_wc_status, std::uint64_t>{{IBV_WC_RETRY_EXC_ERR, 13}}));
  EXPECT_TRUE(two.errors.empty());

  const CoreStats& core = stats.cores.at(0);
  EXPECT_EQ(core.completions, device.completions);
  EXPECT_EQ(core.queues, 2U);
  EXPECT_GE(core.wakeups - core.empty_wakeups, 130U);
  EXPECT_EQ(samples_in(core.handoff_delay_ns), 3U);  // Batches 1, 65 and 129 of the pooled queue.
  EXPECT_GE(samples_in(core.batch_size), 6U);
  EXPECT_GE(samples_in(core.handler_time_ns), 6U);
  EXPECT_GT(one.handoff_delay, 0ns);
}

TEST(Statistics, CountAFailureAtAnyPlaceInAFullBatch) {
  const Rig rig({.soft = SoftOptions{}});
  const Queue queue = rig.queue({.depth = 64 * 64, .on_completions = [](Batch) {}});
  queue.post([&] {
    for (unsigned index = 0; index < 64 * 64; ++index) {
      ibv_wc entry{};
      entry.status = index % 64 == index / 64 ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS;
      rig.soft->complete(queue.cq(), entry);
    }
  });
  EXPECT_TRUE(eventually([&] { return queue.stats().errors[IBV_WC_REM_OP_ERR] == 64; }));
}

TEST(Statistics, ACoresTimesAddUpToItsLifeAndShowWhatItIsDoingNow) {
  using std::chrono::steady_clock;
  const auto earliest = steady_clock::now();
  const Rig rig({.soft = SoftOptions{}});
  const auto latest = steady_clock::now();
  Latch handler;
  const Queue queue = rig.queue({.on_completions = [&](Batch) { handler.wait(); }});
  ASSERT_TRUE(rig.falls_asleep());
  rig.inject(queue, 0);
  ASSERT_TRUE(handler.holds());

  const auto before = steady_clock::now();
  const CoreStats first = rig.runtime->stats().cores[0];
  const auto after = steady_clock::now();
  const CoreStats second = rig.runtime->stats().cores[0];
  handler.open();

  const auto total = first.working + first.spinning + first.asleep;
  EXPECT_GE(total, before - latest);
  EXPECT_LE(total, after - earliest);
  EXPECT_GT(second.working, first.working);
  EXPECT_EQ(second.asleep + second.spinning, first.asleep + first.spinning);
  EXPECT_EQ(first.hot_queues, 1U);
}

TEST(Statistics, ABusyCoreNeverSleepsAndKeepsOnlyAFewIdleQueuesHot) {
  const Rig rig({.wait = WaitMode::busy, .soft = SoftOptions{}});
  Sequence sequence;
  std::vector<Queue> queues;
  while (queues.size() < 100) queues.push_back(rig.queue({.on_completions = sequence.handler()}));
  for (unsigned id = 0; id < 100; id += 1) {
    rig.inject(queues[id], id);
    ASSERT_TRUE(sequence.reaches(id + 1));
  }
  EXPECT_TRUE(eventually([&] { return rig.runtime->stats().cores[0].hot_queues == 16; }));
  EXPECT_EQ(rig.runtime->stats().cores[0].asleep, 0ns);
  for (const Queue& queue : queues) queue.close();
}

RigOptions impatient() {
  return {.workers = 1, .soft = SoftOptions{}, .adjust = [](Config& config) {
            config.stall_limit = 10ms;
          }};
}

TEST(WatchdogReports, NameAHandlerWhileItIsStillStuckAtALimitedRate) {
  for (const Dispatch dispatch : {Dispatch::core, Dispatch::pool}) {
    const Rig rig(impatient());
    Latch handler;
    const Queue queue =
        rig.queue({.name = "disk\r7", .dispatch = dispatch, .on_completions = [&](Batch) {
                     handler.wait();
                   }});
    ASSERT_TRUE(rig.falls_asleep());
    rig.inject(queue, 0);

    EXPECT_TRUE(eventually([&] { return rig.logged(R"(queue 'disk\x0d7')", "of core 0 for "); }));
    std::vector<StuckCallback> stuck;
    EXPECT_TRUE(eventually([&] {
      stuck = rig.runtime->stats().cores[0].stuck;
      return stuck.size() == 1 && stuck[0].time > 200ms;
    }));
    EXPECT_EQ(stuck.at(0).queue, "disk\r7");
    EXPECT_LT(rig.log.size(), 20U);  // Each report doubles the wait for the next.
    handler.open();
    EXPECT_TRUE(eventually([&] { return rig.runtime->stats().cores[0].stuck.empty(); }));
  }
}

TEST(WatchdogReports, CoverWorkThatWasPostedToACore) {
  const Rig rig(impatient());
  Latch function;
  rig.runtime->cores()[0].post([&] { function.wait(); });
  EXPECT_TRUE(eventually([&] { return rig.logged("a post, timer, watch or hook", "core 0"); }));
}

TEST(WatchdogReports, SayWhatACloseIsWaitingFor) {
  const Rig rig(impatient());
  Latch handler;
  const Queue blocked =
      rig.queue({.name = "blocked", .on_completions = [&](Batch) { handler.wait(); }});
  const Queue fenced = rig.queue({.name = "fenced"});
  rig.inject(blocked, 0);
  rig.inject(fenced, 0);
  fenced.fence([] {});
  blocked.close();
  fenced.close();

  EXPECT_TRUE(
      eventually([&] { return rig.logged("'blocked'", "waits for its handler to return"); }));
  EXPECT_TRUE(
      eventually([&] { return rig.logged("'fenced'", "waits for a pending retire, fence"); }));
  handler.open();
}

}  // namespace
}  // namespace cqrt::test

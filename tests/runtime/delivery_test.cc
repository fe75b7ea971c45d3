// The guarantees "exactly once", "never stranded", "fair" and "acked".

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <thread>
#include <tuple>
#include <vector>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftOptions;

class EveryMode : public ::testing::TestWithParam<std::tuple<WaitMode, Dispatch>> {
 protected:
  static Dispatch dispatch() { return std::get<1>(GetParam()); }
  static RigOptions options() { return {.workers = 2, .wait = std::get<0>(GetParam())}; }
};

std::string mode_name(const ::testing::TestParamInfo<EveryMode::ParamType>& info) {
  const std::array waits = {"adaptive", "event", "busy"};
  const std::array dispatches = {"pool", "core", "parallel"};
  return std::string(waits.at(static_cast<std::size_t>(std::get<0>(info.param)))) + "_" +
         dispatches.at(static_cast<std::size_t>(std::get<1>(info.param)));
}

INSTANTIATE_TEST_SUITE_P(
    Delivery, EveryMode,
    ::testing::Combine(::testing::Values(WaitMode::adaptive, WaitMode::event, WaitMode::busy),
                       ::testing::Values(Dispatch::pool, Dispatch::core, Dispatch::parallel)),
    mode_name);

TEST_P(EveryMode, ExactlyOnceAndInOrderOnSeveralQueues) {
  constexpr unsigned total = 2000;
  constexpr unsigned window = 200;
  struct Flow {
    std::vector<std::atomic<unsigned>> seen = std::vector<std::atomic<unsigned>>(total);
    Sequence sequence;
    Queue queue;
    std::optional<Link> link;
  };
  const Rig rig(options());
  std::array<Flow, 3> flows;
  for (Flow& flow : flows) {
    flow.queue =
        rig.queue({.budget = 24, .dispatch = dispatch(), .on_completions = [&flow](Batch batch) {
                     EXPECT_LE(batch.size(), 24U);
                     for (const ibv_wc& entry : batch) ++flow.seen.at(entry.wr_id);
                     flow.sequence.take(batch);
                   }});
    flow.link.emplace(flow.queue.cq());
  }

  for (unsigned id = 0; id < total; ++id) {
    for (Flow& flow : flows) {
      ASSERT_TRUE(eventually([&] { return id - flow.sequence.count() < window; }));
      ASSERT_EQ(flow.link->write(id), 0);
    }
  }

  for (Flow& flow : flows) {
    ASSERT_TRUE(eventually([&] { return flow.sequence.count() == total; }));
    EXPECT_TRUE(std::ranges::all_of(flow.seen, [](const auto& times) { return times == 1; }));
    EXPECT_TRUE(dispatch() == Dispatch::parallel || flow.sequence.faults() == 0);
    // Entries that are read in place are counted when their handler has returned.
    EXPECT_TRUE(eventually([&] { return flow.queue.stats().completions == total; }));
  }
}

TEST_P(EveryMode, NeverStrandedWhenEachCompletionIsTheLast) {
  const Rig rig(options());
  Sequence sequence;
  const Queue queue = rig.queue({.dispatch = dispatch(), .on_completions = sequence.handler()});
  Link link(queue.cq());
  for (unsigned id = 0; id < 100; ++id) {
    ASSERT_EQ(link.write(id), 0);
    ASSERT_TRUE(sequence.reaches(id + 1)) << id;
  }
}

TEST_P(EveryMode, NeverStrandedBehindABudget) {
  const Rig rig(options());
  Sequence sequence;
  Latch core;
  const Queue queue =
      rig.queue({.budget = 3, .dispatch = dispatch(), .on_completions = sequence.handler()});
  Link link(queue.cq());
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  for (unsigned id = 0; id < 200; ++id) ASSERT_EQ(link.write(id), 0);
  core.open();
  EXPECT_TRUE(eventually([&] { return sequence.count() == 200; }));
}

class EitherArming : public ::testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Delivery, EitherArming, ::testing::Bool());

TEST_P(EitherArming, NeverStrandedWhenItLandsBetweenTheEmptyPollAndTheArm) {
  for (const WaitMode wait : {WaitMode::event, WaitMode::adaptive}) {
    const Rig rig({.wait = wait,
                   .soft = SoftOptions{.event_on_arming_non_empty = GetParam()},
                   .adjust = [](Config& config) { config.stall_limit = {}; }});
    std::vector<ibv_cq*> aimed_at;
    rig.soft->before_arming([&](ibv_cq* cq) {
      if (std::ranges::count(aimed_at, cq) != 0) return;
      aimed_at.push_back(cq);
      rig.soft->complete(cq, {});
    });
    Sequence first;
    Sequence second;
    const Queue one = rig.queue({.on_completions = first.handler()});
    const Queue two = rig.queue({.on_completions = second.handler()});

    EXPECT_TRUE(first.reaches(1));
    EXPECT_TRUE(second.reaches(1));
    ASSERT_TRUE(rig.falls_asleep());
    EXPECT_EQ(first.count() + second.count(), 2U);
  }
}

TEST_P(EitherArming, NeverStrandedWhenPostsRaceTheArming) {
  const Rig rig(
      {.wait = WaitMode::event, .soft = SoftOptions{.event_on_arming_non_empty = GetParam()}});
  Sequence sequence;
  const Queue queue = rig.queue({.on_completions = sequence.handler()});
  for (unsigned id = 0; id < 5000; ++id) {
    rig.inject(queue, id);
    for (unsigned spins = 0; spins < 2000 && sequence.count() == id;) ++spins;
    ASSERT_TRUE(sequence.reaches(id + 1)) << id;
  }
}

/// A queue whose handler puts back what it takes, so that it is never empty.
Queue saturated_queue(const Rig& rig, std::atomic<std::uint64_t>& turns,
                      const std::function<void()>& in_handler = {}) {
  Queue queue = rig.queue({.budget = 8, .on_completions = [&rig, &turns, in_handler](Batch batch) {
                             rig.inject(batch.queue(), 0, static_cast<unsigned>(batch.size()));
                             ++turns;
                             if (in_handler) in_handler();
                           }});
  rig.inject(queue, 0, 128);
  return queue;
}

TEST(Delivery, FairToAColdQueueAMessageAndATimerBesideOneThatIsNeverEmpty) {
  const Rig rig({.soft = SoftOptions{}});
  std::atomic<std::uint64_t> turns = 0;
  Journal<std::uint64_t> served_at;
  const auto serve = [&] { served_at.add(turns); };
  const Queue cold = rig.queue({.on_completions = [&](Batch) { serve(); }});
  ASSERT_TRUE(rig.falls_asleep());

  constexpr std::uint64_t asked_at = 100;
  const Queue hot = saturated_queue(rig, turns, [&] {
    // Fds and timers are paced by the clock, so a turn must be long enough to be counted in.
    std::this_thread::sleep_for(20us);
    if (turns != asked_at) return;
    rig.inject(cold, 0);
    rig.runtime->cores()[0].post(serve);
    rig.runtime->cores()[0].after(0ns, serve).detach();
  });

  ASSERT_TRUE(served_at.reaches(3));
  for (const std::uint64_t turn : served_at.all()) EXPECT_LE(turn, asked_at + 2);
}

TEST(Delivery, FairToAColdQueueADeviceEventAndAStopHoweverFastTheHotQueueTurns) {
  for (const WaitMode wait : {WaitMode::adaptive, WaitMode::event, WaitMode::busy}) {
    Journal<DeviceEvent> events;
    std::atomic<std::uint64_t> turns = 0;
    Sequence sequence;
    Rig rig({.wait = wait, .soft = SoftOptions{}, .device = {.on_event = events.recorder()}});
    const Queue cold = rig.queue({.on_completions = sequence.handler()});
    const Queue hot = saturated_queue(rig, turns);
    ASSERT_TRUE(eventually([&] { return turns > 1000; }));

    rig.inject(cold, 0);
    rig.soft->raise({.element = {.port_num = 1}, .event_type = IBV_EVENT_PORT_ERR});

    EXPECT_TRUE(sequence.reaches(1));
    EXPECT_TRUE(events.reaches(1));
    rig.runtime.reset();
    EXPECT_EQ(rig.soft->counts().open_cqs, 0U);
  }
}

TEST(Delivery, FairBetweenSaturatedQueuesOneBudgetEach) {
  const Rig rig({.soft = SoftOptions{}});
  Journal<std::pair<unsigned, std::size_t>> batches;
  Latch core;
  std::vector<Queue> queues;
  for (unsigned index = 0; index < 3; ++index) {
    queues.push_back(rig.queue({.budget = 10, .on_completions = [&, index](Batch batch) {
                                  batches.add({index, batch.size()});
                                }}));
  }
  ASSERT_TRUE(rig.falls_asleep());
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  for (const Queue& queue : queues) rig.inject(queue, 0, 100);
  core.open();

  ASSERT_TRUE(batches.reaches(30));
  const auto all = batches.all();
  for (std::size_t index = 0; index < all.size(); ++index) {
    EXPECT_EQ(all[index], std::pair(all[index % 3].first, std::size_t{10})) << index;
  }
  EXPECT_EQ(queues[0].stats().budget_exhaustions, 10U);
}

/// Completes requests one at a time, each when the queue is cold, so that each raises one event.
void raise_event(const Rig& rig, Link& link, const Sequence& sequence) {
  ASSERT_TRUE(rig.falls_asleep());
  const std::uint64_t id = sequence.count();
  ASSERT_EQ(link.write(id), 0);
  ASSERT_TRUE(sequence.reaches(id + 1));
}

TEST(Delivery, AckedOnItsOwnCqWhenEventsOfTwoQueuesInterleave) {
  const Rig rig({.wait = WaitMode::event});
  Journal<std::error_code> closed;
  std::array<Sequence, 2> sequences;
  const Queue three =
      rig.queue({.on_completions = sequences[0].handler(), .on_closed = closed.recorder()});
  const Queue five =
      rig.queue({.on_completions = sequences[1].handler(), .on_closed = closed.recorder()});
  {
    std::array<Link, 2> links = {Link(three.cq()), Link(five.cq())};
    for (const unsigned which : {1, 0, 1, 0, 1, 0, 1, 1}) {
      raise_event(rig, links.at(which), sequences.at(which));
    }
  }
  three.close();
  five.close();

  // ibv_destroy_cq returns only if each CQ got exactly its own count.
  ASSERT_TRUE(closed.reaches(2));
  EXPECT_EQ(closed.all(), std::vector<std::error_code>(2));
  EXPECT_EQ(three.stats().events, 3U);
  EXPECT_EQ(five.stats().events, 5U);
  EXPECT_EQ(three.stats().ack_calls + five.stats().ack_calls, 2U);
  EXPECT_TRUE(!rig.soft || rig.soft->counts().ack_faults == 0);
}

TEST(Delivery, AckedInSixteenCallsForAThousandEvents) {
  const Rig rig({.wait = WaitMode::event, .soft = SoftOptions{}});
  Sequence sequence;
  {
    const Queue queue = rig.queue({.on_completions = sequence.handler()});
    Link link(queue.cq());
    for (unsigned event = 0; event < 1000; ++event) raise_event(rig, link, sequence);
    EXPECT_EQ(rig.soft->counts().ack_calls, 15U);
    EXPECT_EQ(rig.soft->counts().acked_events, 960U);
  }
  const testing::SoftCounts counts = rig.soft->counts();
  EXPECT_EQ(counts.events, 1000U);
  EXPECT_EQ(counts.ack_calls, 16U);
  EXPECT_EQ(counts.acked_events, 1000U);
  EXPECT_EQ(counts.ack_faults, 0U);
  EXPECT_EQ(counts.open_cqs, 0U);
}

TEST(Delivery, AckedAtOnceWhenAnEventComesAfterItsQueueHasClosed) {
  const Rig rig({.wait = WaitMode::event, .soft = SoftOptions{}});
  Journal<std::error_code> closed;
  const Queue neighbour = rig.queue({.on_completions = [](Batch) {}});
  const Queue queue = rig.queue({.on_completions = [](Batch) {}, .on_closed = closed.recorder()});
  Link link(queue.cq());  // Keeps the CQ alive, and armed, after the close.
  ASSERT_TRUE(rig.falls_asleep());
  queue.close();
  ASSERT_TRUE(closed.reaches(1));

  ASSERT_EQ(link.write(0), 0);

  EXPECT_TRUE(eventually([&] { return rig.soft->counts().acked_events == 1; }));
}

TEST(Delivery, ThousandsOfQueuesShareOneChannelAndOnlyTheActiveOneIsHot) {
  const Rig rig({.soft = SoftOptions{}});
  const unsigned fds_before = open_fds();
  Sequence sequence;
  std::deque<Queue> queues;
  while (queues.size() < 2000) {
    queues.push_back(rig.queue({.depth = 4, .on_completions = sequence.handler()}));
  }
  ASSERT_TRUE(rig.falls_asleep());
  const std::uint64_t arms_before = rig.soft->counts().arms;

  rig.inject(queues[1234], 0);

  EXPECT_TRUE(sequence.reaches(1));
  ASSERT_TRUE(rig.falls_asleep());
  EXPECT_EQ(rig.soft->counts().arms, arms_before + 1);
  EXPECT_EQ(rig.soft->counts().open_channels, 1U);
  EXPECT_EQ(open_fds(), fds_before + 1);
  for (const Queue& queue : queues) queue.close();
}

TEST(Delivery, ServesAnOpenedAndABorrowedDeviceOnOneCore) {
  const std::shared_ptr<ibv_context> context = testing::open_device(device_under_test());
  const Rig rig;
  const Device borrowed = rig.runtime->attach(context.get());
  Sequence first;
  Sequence second;
  const Queue one = rig.queue({.on_completions = first.handler()});
  const Queue two = rig.runtime->create_queue(borrowed, {.on_completions = second.handler()});
  Link link_one(one.cq());
  Link link_two(two.cq());

  for (unsigned round = 0; round < 5; ++round) {
    raise_event(rig, link_one, first);
    raise_event(rig, link_two, second);
  }

  EXPECT_EQ(two.cq()->context, context.get());
  EXPECT_NE(one.cq()->channel, two.cq()->channel);
  const Queue three = rig.runtime->create_queue(rig.runtime->attach(context.get()), {});
  EXPECT_EQ(three.cq()->channel, two.cq()->channel);
}

}  // namespace
}  // namespace cqrt::test

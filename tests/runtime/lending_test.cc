// A hot queue is lent to its pool, and every guarantee holds meanwhile.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <string>
#include <thread>

#include "tests/support/circuit.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

/// With a window that also covers the gaps of an emulated device.
RigOptions pooled(unsigned workers = 1, WaitMode wait = WaitMode::adaptive) {
  return {
      .workers = workers, .wait = wait, .adjust = [](Config& config) { config.max_spin = 50ms; }};
}

RigOptions pooled_soft(unsigned workers = 1) {
  return {.workers = workers, .soft = testing::SoftOptions{}};
}

bool is_lent(const QueueRef& queue) { return queue.stats().holder == Holder::pool; }
bool gets_lent(const QueueRef& queue) {
  return eventually([&] { return is_lent(queue); });
}

/// Holds a handler that has polled its batch itself.
class Trap {
 public:
  std::function<void(Batch)> hook() {
    return [this](Batch batch) {
      // More calls than can have been handed over before this loan.
      const QueueStats stats = batch.queue().stats();
      const bool same_loan = std::exchange(loans_, stats.loans) == stats.loans;
      calls_ = stats.holder == Holder::pool && same_loan ? calls_ + 1 : 0;
      if (calls_ > stats.ring_size) latch.wait();
    };
  }

  Latch latch;

 private:
  std::uint64_t loans_ = 0;
  unsigned calls_ = 0;
};

class Lending : public ::testing::TestWithParam<WaitMode> {};
INSTANTIATE_TEST_SUITE_P(EachMode, Lending,
                         ::testing::Values(WaitMode::adaptive, WaitMode::event, WaitMode::busy));

TEST_P(Lending, AHotQueueIsLentKeepsItsOrderAndComesHomeEachTimeItIsIdle) {
  const Rig rig(pooled(2, GetParam()));
  Circuit circuit(rig, {}, [](Batch) { EXPECT_EQ(this_core(), 0U); });
  for (unsigned round = 0; round < 3; ++round) {
    const std::uint64_t loans = circuit.queue.stats().loans;
    circuit.start();
    ASSERT_TRUE(eventually([&] { return circuit.queue.stats().loans > loans; }));
    ASSERT_TRUE(circuit.goes_on());
    ASSERT_TRUE(circuit.drains());
    ASSERT_TRUE(eventually([&] { return !is_lent(circuit.queue); }));
  }

  const Stats stats = rig.runtime->stats();
  EXPECT_EQ(stats.queues[0].completions, circuit.posted());
  EXPECT_EQ(stats.cores[0].completions, circuit.posted());
  EXPECT_EQ(stats.queues[0].moves, 0U);
  EXPECT_TRUE(eventually([&] { return circuit.queue.stats().ring_fill == 0; }));
}

TEST(Lent, TheCoreSleepsWhileThePoolPolls) {
  const Rig rig(pooled_soft());
  Circuit circuit(rig, {});
  circuit.start();
  ASSERT_TRUE(gets_lent(circuit.queue));
  ASSERT_TRUE(rig.falls_asleep());

  const CoreStats before = rig.runtime->stats().cores[0];
  ASSERT_TRUE(circuit.goes_on(20'000));
  const CoreStats after = rig.runtime->stats().cores[0];
  EXPECT_LE(after.wakeups, before.wakeups + 1);  // For an event that it armed before the loan.
  EXPECT_GT(after.completions, before.completions);
}

TEST(Lent, QueuesThatRunOnTheCoreOrOnSeveralWorkersAreNot) {
  const Rig rig(pooled_soft(2));
  for (const Dispatch dispatch : {Dispatch::core, Dispatch::parallel}) {
    std::atomic<unsigned> calls = 0;
    const Queue queue =
        rig.queue({.depth = 1000, .budget = 1, .dispatch = dispatch, .on_completions = [&](Batch) {
                     ++calls;
                   }});
    rig.inject(queue, 0, 1000);
    ASSERT_TRUE(eventually([&] { return calls == 1000; }));
    EXPECT_EQ(queue.stats().loans, 0U);
  }
}

TEST(Lent, ACompletionThatLandsBetweenTheHandBackAndTheArmingIsDelivered) {
  Sequence sequence;
  std::atomic<bool> landed = false;
  const Rig rig(pooled_soft());
  Latch core;
  const Queue queue = rig.queue({.depth = 1000, .budget = 1, .on_completions = sequence.handler()});
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  rig.inject(queue, 0, 500);
  rig.soft->before_arming([&](ibv_cq*) {
    if (!landed.exchange(true)) rig.inject(queue, 500);
  });
  core.open();

  EXPECT_TRUE(sequence.reaches(501));
  EXPECT_GE(queue.stats().loans, 1U);
  rig.soft->before_arming({});
}

TEST(Lent, ABlockedHandlerHoldsUpItsOwnQueueOnly) {
  const Rig rig(pooled_soft(2));
  Trap trap;
  Circuit first(rig, {});
  Circuit second(rig, {});
  Circuit blocked(rig, {}, trap.hook());
  for (Circuit* const circuit : {&first, &second, &blocked}) circuit->start();
  EXPECT_TRUE(trap.latch.holds());

  EXPECT_TRUE(first.goes_on() && second.goes_on());
  trap.latch.open();
  EXPECT_TRUE(first.drains() && second.drains() && blocked.drains());
}

TEST(Lent, OneWorkerTakesTurnsAmongLentQueuesAndServesAQuietOne) {
  const Rig rig(pooled_soft());
  Journal<char> turns;
  std::atomic<bool> recording = false;
  const auto record = [&](char name) {
    return [&, name](Batch batch) {
      EXPECT_LE(batch.size(), 4U);
      if (recording && turns.size() < 20) turns.add(name);
    };
  };
  Circuit first(rig, {.budget = 4}, record('a'));
  Circuit second(rig, {.budget = 4}, record('b'));
  first.start();
  second.start();
  ASSERT_TRUE(gets_lent(first.queue) && gets_lent(second.queue));
  ASSERT_TRUE(first.goes_on() && second.goes_on());
  recording = true;
  ASSERT_TRUE(turns.reaches(20));
  const std::vector<char> order = turns.all();
  EXPECT_EQ(std::ranges::adjacent_find(order), order.end());

  Sequence sequence;
  const Queue quiet = rig.queue({.on_completions = sequence.handler()});
  rig.inject(quiet, 0);
  EXPECT_TRUE(sequence.reaches(1));
}

TEST(Lent, PostsRunBetweenItsHandlerCallsAndDoNotBringItHome) {
  const Rig rig(pooled_soft(2));
  std::uint64_t unguarded = 0;
  std::atomic<unsigned> ran = 0;
  Circuit circuit(rig, {}, [&](Batch) { ++unguarded; });
  circuit.start();
  ASSERT_TRUE(gets_lent(circuit.queue));
  ASSERT_TRUE(circuit.goes_on());
  const std::uint64_t loans = circuit.queue.stats().loans;
  for (unsigned index = 0; index < 1000; ++index) {
    circuit.queue.post([&, index] {
      ++unguarded;
      EXPECT_EQ(ran++, index);
    });
  }
  ASSERT_TRUE(eventually([&] { return ran == 1000; }));
  EXPECT_EQ(circuit.queue.stats().loans, loans);
  EXPECT_TRUE(circuit.drains());
}

TEST(Lent, AFenceAndThenACloseComeAfterAllThatWasInTheCq) {
  const Rig rig(pooled());
  Trap trap;
  Journal<std::uint64_t> handled;
  std::unique_ptr<Circuit> circuit;
  circuit = std::make_unique<Circuit>(
      rig,
      QueueOptions{.budget = 1,
                   .on_closed = [&](std::error_code) { handled.add(circuit->sequence.count()); }},
      trap.hook());
  circuit->start(64);
  EXPECT_TRUE(trap.latch.holds());
  circuit->stop();
  circuit->queue.fence([&] { handled.add(circuit->sequence.count()); });
  circuit->queue.close();
  trap.latch.open();

  ASSERT_TRUE(handled.reaches(2));
  EXPECT_TRUE(circuit->sequence.reaches(circuit->posted()));
  EXPECT_EQ(handled.all(), std::vector(2, circuit->posted()));
}

TEST(Lent, AFenceEndsThoughTheCqNeverRunsEmptyAndTheQueueIsLentAgain) {
  const Rig rig(pooled());
  Circuit circuit(rig, {});
  circuit.start();
  for (unsigned round = 0; round < 3; ++round) {
    ASSERT_TRUE(gets_lent(circuit.queue));
    Journal<bool> fenced;
    circuit.queue.fence([&] { fenced.add(true); });
    ASSERT_TRUE(fenced.reaches(1));
  }
  EXPECT_TRUE(circuit.drains());
}

TEST(Lent, TimeBehindItsBlockedHandlerDoesNotCountAgainstARetirement) {
  const Rig rig(pooled_soft());
  Trap trap;
  Journal<std::error_code> verdicts;
  Journal<bool> waited;
  Circuit circuit(rig, {}, trap.hook());
  circuit.start();
  EXPECT_TRUE(trap.latch.holds());
  circuit.stop();
  constexpr auto limit = 500ms;
  EXPECT_FALSE(circuit.queue.retire(circuit.link.qp(), verdicts.recorder(), limit));
  rig.runtime->cores()[0].after(limit + 100ms, [&] { waited.add(true); }).detach();
  EXPECT_TRUE(waited.reaches(1));
  EXPECT_EQ(verdicts.size(), 0U);
  trap.latch.open();

  ASSERT_TRUE(verdicts.reaches(1));
  EXPECT_FALSE(verdicts.at(0));
  EXPECT_EQ(circuit.sequence.count(), circuit.posted());
}

TEST(Lent, ARetirementSeesEveryRequestHandledAndNoMarker) {
  const Rig rig(pooled());
  Journal<std::error_code> verdicts;
  Circuit circuit(rig, {});
  circuit.start();
  ASSERT_TRUE(gets_lent(circuit.queue));
  circuit.stop();
  ASSERT_FALSE(circuit.queue.retire(circuit.link.qp(), verdicts.recorder()));

  ASSERT_TRUE(verdicts.reaches(1));
  EXPECT_FALSE(verdicts.at(0));
  EXPECT_EQ(circuit.sequence.count(), circuit.posted());
}

TEST(Lent, APollThatFailsInThePoolIsReportedAndLosesNothing) {
  const Rig rig(pooled_soft());
  Trap trap;
  Journal<Error> errors;
  Circuit circuit(rig, {.on_error = errors.recorder()}, trap.hook());
  circuit.start();
  EXPECT_TRUE(trap.latch.holds());
  rig.soft->fail_call(1, EIO, "ibv_poll_cq");
  trap.latch.open();

  ASSERT_TRUE(errors.reaches(1));
  EXPECT_TRUE(mentions(errors.at(0), "ibv_poll_cq"));
  EXPECT_TRUE(circuit.goes_on());
  EXPECT_TRUE(circuit.drains());
}

TEST(Lent, ADeadDeviceIsReportedAndNoThreadSpinsOnIt) {
  const Rig rig(pooled_soft());
  Journal<Error> errors;
  Circuit circuit(rig, {.on_error = errors.recorder()});
  circuit.start();
  ASSERT_TRUE(gets_lent(circuit.queue));
  rig.soft->kill();

  EXPECT_TRUE(eventually([&] {
    return std::ranges::any_of(errors.all(),
                               [](const Error& error) { return error.code().value() == ENODEV; });
  }));
  EXPECT_TRUE(eventually([&] { return !is_lent(circuit.queue); }));
  EXPECT_TRUE(rig.falls_asleep());
}

TEST(Lent, LeasesKeepTheirEntriesPauseTheQueueAndOutliveTheRuntime) {
  Journal<std::shared_ptr<Lease>> kept;
  {
    const Rig rig(pooled_soft());
    Circuit circuit(rig, {.depth = 64, .budget = 1}, [&](Batch batch) {
      if (batch[0].wr_id >= 1000) kept.add(std::make_shared<Lease>(batch.keep()));
    });
    circuit.start();
    ASSERT_TRUE(eventually([&] { return kept.size() >= 64 && circuit.queue.stats().stalled; }));
    EXPECT_GE(circuit.queue.stats().loans, 1U);
    EXPECT_FALSE(is_lent(circuit.queue));
    EXPECT_LE(kept.size(), 64U + 8U);
  }
  for (unsigned index = 0; index < 64; ++index) EXPECT_EQ((*kept.at(index))[0].wr_id, 1000 + index);
}

TEST(Lent, OnTurnFollowsEachHandlerOnTheCore) {
  std::atomic<bool> reply_queued = false;
  std::atomic<unsigned> handled_while_lent = 0;
  RigOptions options = pooled_soft();
  options.runtime.on_turn = [&](const Core&) {
    reply_queued = false;
    return false;
  };
  const Rig rig(options);
  Circuit circuit(rig, {}, [&](Batch batch) {
    EXPECT_TRUE(eventually([&] { return !reply_queued; }));
    reply_queued = true;
    if (is_lent(batch.queue())) ++handled_while_lent;
  });
  circuit.start();

  EXPECT_TRUE(eventually([&] { return handled_while_lent > 50; }));
  EXPECT_TRUE(circuit.drains());
  EXPECT_TRUE(eventually([&] { return !reply_queued; }));
}

TEST(Lent, MoreHotQueuesThanACoreLendsAreAllServed) {
  const Rig rig(pooled_soft());
  std::deque<Circuit> circuits;
  while (circuits.size() < 300) circuits.emplace_back(rig, QueueOptions{.budget = 1});
  for (Circuit& circuit : circuits) circuit.start(32);

  for (const Circuit& circuit : circuits) {
    EXPECT_TRUE(eventually([&] { return circuit.sequence.count() > 100; }));
  }
  for (Circuit& circuit : circuits) circuit.stop();
  for (Circuit& circuit : circuits) EXPECT_TRUE(circuit.drains());
}

}  // namespace
}  // namespace cqrt::test

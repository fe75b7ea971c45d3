// Movable queues: the balancer on a made-up clock, and then whole runtimes.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <map>

#include "runtime/base/load_meter.h"
#include "runtime/pool/balancer.h"
#include "runtime/pool/runner.h"
#include "tests/support/circuit.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using detail::Duration;
using detail::MovableGate;

class FakeRunner final : public detail::Runner {
 public:
  // NOLINTNEXTLINE(clang-analyzer-optin.cplusplus.UninitializedObject): RunQueue sets them all.
  FakeRunner() : Runner(1) {}
  [[nodiscard]] double working_threads(detail::Time /*now*/) const override { return load; }

  double load = 0;

 private:
  void wake() noexcept override {}
};

TEST(ARound, GivesNoStrandTheTurnOfOneThatHasMoved) {
  struct Endless final : detail::Source {
    Draw draw(detail::RunnerThread& /*thread*/, unsigned /*allowance*/) noexcept override {
      return {};
    }
  } source;
  const FakeRunner here;
  FakeRunner there;
  const detail::Site elsewhere{.runner = &there, .core = 1};
  detail::Strand moved(0, 1, std::make_shared<MovableGate>(elsewhere));
  detail::Strand busy(0, 1, std::make_shared<detail::Gate>());
  busy.source = &source;
  detail::RunQueue line(here, 1);
  line.add(moved);
  line.add(busy);

  unsigned turns = 0;
  detail::Turn turn;
  for (auto places = line.length(); line.advance_within(places, turn);) ++turns;
  EXPECT_EQ(turns, 1U);
  EXPECT_EQ(line.length(), 1U);
}

class Balancing : public ::testing::Test {
 protected:
  Balancing() {
    home.neighbours = {&near, &far};
    runners[0].load = 1;
  }

  void add_queues(unsigned count) {
    for (; count != 0; --count) gates.emplace_back(home);
  }
  /// Gives turns to the gates at `site`, with `other_work` in each round.
  void run(const detail::Site& site, Duration length, Duration other_work = 0us) {
    detail::Balancer& balancer = balancers.try_emplace(&site, *site.runner).first->second;
    for (const detail::Time end = now + length; now < end; now += other_work + 1ns) {
      for (MovableGate& gate : gates) {
        if (&gate.site() != &site) continue;
        now += turn;
        balancer.note_turn(gate, now - turn, now);
        if (detail::Runner* const runner = gate.depart()) {
          static_cast<FakeRunner*>(runner)->load = 1;
        }
      }
    }
  }
  [[nodiscard]] long queues_at(const detail::Site& site) const {
    return std::ranges::count(gates, &site, [](const MovableGate& gate) { return &gate.site(); });
  }

  static constexpr Duration turn = 320us;
  std::array<FakeRunner, 3> runners;
  detail::Site home{.runner = runners.data(), .core = 0};
  detail::Site near{.runner = &runners[1], .core = 1};
  detail::Site far{.runner = &runners[2], .core = 2};
  std::deque<MovableGate> gates;
  std::map<const detail::Site*, detail::Balancer> balancers;
  detail::Time now = detail::Time(1s);
};

TEST_F(Balancing, HalfOfTheTimeGoesToTheNearestIdleCoreWithinMilliseconds) {
  add_queues(8);
  run(home, 8ms);
  EXPECT_EQ(queues_at(near), 4);
  EXPECT_EQ(queues_at(far), 0);
  run(home, 20ms);
  EXPECT_EQ(queues_at(far), 2);
}

TEST_F(Balancing, OneLongTurnDoesNotPutOffTheNextDecision) {
  add_queues(2);
  runners[1].load = runners[2].load = 1;
  run(home, 10ms);
  run(home, 1ns, 60s);
  run(home, 1ns);
  runners[1].load = 0;
  run(home, 20ms);
  EXPECT_EQ(queues_at(near), 1);
}

TEST_F(Balancing, AnEvenLoadMovesNothing) {
  add_queues(4);
  runners[1].load = 1;
  runners[2].load = 0.5;
  run(home, 1s);
  EXPECT_EQ(queues_at(home), 4);
}

TEST_F(Balancing, ACoreThatKeepsUpLendsNothing) {
  add_queues(4);
  runners[0].load = 0.8;
  run(home, 1s, turn);
  EXPECT_EQ(queues_at(home), 4);
}

TEST_F(Balancing, AQueueThatHasItsCoreToItselfStaysButNotOneBesideOtherWork) {
  add_queues(1);
  run(home, 1s);
  EXPECT_EQ(queues_at(home), 1);
  run(home, 20ms, turn);
  EXPECT_EQ(queues_at(near), 1);
}

TEST_F(Balancing, GuestsStayUntilTheBorrowerIsBusyWithItsOwnQueues) {
  add_queues(2);
  runners[2].load = 1;
  run(home, 20ms);
  run(near, 1s, turn / 2);
  EXPECT_EQ(queues_at(near), 1);
  run(near, 10ms, 4 * turn);
  EXPECT_EQ(queues_at(home), 2);
}

/// The parameter is each core's number of workers.
class Movable : public ::testing::TestWithParam<unsigned> {
 protected:
  static RigOptions two_cores() { return {.cores = 2, .workers = GetParam()}; }
};
INSTANTIATE_TEST_SUITE_P(OnCoresAndPools, Movable, ::testing::Values(0, 1));

/// A slow handler that notes where it runs, and that must not overlap with itself.
class Work {
 public:
  std::function<void(Batch)> hook() {
    return [this](Batch) {
      step();
      for (const auto end = detail::Clock::now() + 100us; detail::Clock::now() < end;) step();
    };
  }
  void step() {
    EXPECT_EQ(++inside_, 1U);
    ++unguarded_;
    last_core = this_core().value();
    if (last_core != 0) ever_away = true;
    --inside_;
  }

  std::atomic<unsigned> last_core = 0;
  std::atomic<bool> ever_away = false;

 private:
  std::atomic<unsigned> inside_ = 0;
  std::uint64_t unguarded_ = 0;
};

const QueueOptions movable{.core = 0, .movable = true};

TEST_P(Movable, AnIdleCoreBorrowsOnlyWhatIsMovableAndGivesItBackWhenIdle) {
  const Rig rig(two_cores());
  Work fixed_work;
  Work moving_work;
  Circuit fixed(rig, {.core = 0}, fixed_work.hook());
  Circuit moving(rig, movable, moving_work.hook());
  fixed.start();
  moving.start();

  ASSERT_TRUE(eventually([&] { return moving.queue.stats().holder_core == 1; }));
  ASSERT_TRUE(eventually([&] { return moving_work.ever_away.load(); }));
  EXPECT_EQ(moving.queue.core(), 0U);
  ASSERT_TRUE(moving.goes_on());
  ASSERT_TRUE(moving.drains());
  // It must fall idle while away. Stalls can send it home early, with its next move planned.
  while (moving_work.last_core != 1) {
    moving.start();
    ASSERT_TRUE(eventually([&] { return moving_work.last_core == 1; }));
    ASSERT_TRUE(moving.drains());
  }
  ASSERT_TRUE(fixed.drains());
  EXPECT_FALSE(fixed_work.ever_away);
  EXPECT_EQ(fixed.queue.stats().moves, 0U);

  ASSERT_TRUE(eventually([&] { return moving.queue.stats().holder_core == 0; }));
  const std::uint64_t moves = moving.queue.stats().moves;
  EXPECT_GE(moves, 2U);
  Journal<unsigned> cores;
  moving.queue.post([&] { cores.add(this_core().value()); });
  ASSERT_TRUE(cores.reaches(1));
  EXPECT_EQ(cores.at(0), 0U);
  EXPECT_EQ(moving.queue.stats().moves, moves);
}

TEST_P(Movable, PartnersPostsAndFencesMoveAlongAndTheCloseComesHome) {
  const Rig rig(two_cores());
  Work other_work;
  Work work;
  Journal<unsigned> closed_on;
  Circuit other(rig, {.core = 0}, other_work.hook());
  QueueOptions options = movable;
  options.on_closed = [&](std::error_code) { closed_on.add(this_core().value()); };
  Circuit hot(rig, options, work.hook());
  Journal<unsigned> partner_cores;
  Circuit quiet(rig, {.with = hot.queue, .movable = true}, [&](Batch) {
    work.step();
    partner_cores.add(this_core().value());
  });
  other.start();
  hot.start();

  std::uint64_t sent = 0;
  ASSERT_TRUE(eventually([&] {
    hot.queue.post([&] { work.step(); });
    hot.queue.fence([&] { work.step(); });
    EXPECT_EQ(quiet.link.write(sent), 0);
    return !partner_cores.reaches(++sent) || partner_cores.at(sent - 1) == 1;
  }));
  EXPECT_TRUE(quiet.sequence.reaches(sent));
  hot.stop();
  hot.queue.close();
  ASSERT_TRUE(closed_on.reaches(1));
  EXPECT_EQ(closed_on.at(0), 0U);
  EXPECT_EQ(hot.sequence.faults(), 0U);
}

TEST_P(Movable, APartnerThatIsNotMovableBringsThemHomeUntilItHasClosed) {
  const Rig rig(two_cores());
  Work other_work;
  Work work;
  Circuit other(rig, {.core = 0}, other_work.hook());
  Circuit hot(rig, movable, work.hook());
  other.start();
  hot.start();
  ASSERT_TRUE(eventually([&] { return work.last_core == 1; }));
  {
    Circuit anchor(rig, {.with = hot.queue}, [&](Batch) {
      EXPECT_EQ(this_core(), 0U);
      work.step();
    });
    anchor.start();
    ASSERT_TRUE(anchor.goes_on(1000));
    EXPECT_EQ(work.last_core, 0U);
    EXPECT_TRUE(anchor.drains());
  }
  EXPECT_TRUE(eventually([&] { return work.last_core == 1; }));
  EXPECT_TRUE(hot.drains());
}

TEST_P(Movable, NoCoreOfAnotherGroupBorrows) {
  RigOptions options{.workers = GetParam()};
  options.adjust = [](Config& config) {
    config.cores.push_back(config.cores[0]);
    config.cores[1].group = "other";
  };
  const Rig rig(options);
  std::array<Work, 2> work;
  Circuit first(rig, movable, work[0].hook());
  Circuit second(rig, movable, work[1].hook());
  first.start();
  second.start();

  ASSERT_TRUE(first.goes_on(2000));
  EXPECT_FALSE(work[0].ever_away || work[1].ever_away);
}

TEST_P(Movable, TheBorrowersOnTurnFollowsTheHandler) {
  std::array<std::atomic<bool>, 2> reply_queued{};
  RigOptions options = two_cores();
  options.runtime.on_turn = [&](const Core& core) {
    reply_queued.at(core.index()) = false;
    return false;
  };
  const Rig rig(options);
  Work other_work;
  Work work;
  Circuit other(rig, {.core = 0}, other_work.hook());
  Circuit hot(rig, movable, [&, slow = work.hook()](Batch batch) {
    slow(batch);
    reply_queued.at(this_core().value()) = true;
  });
  other.start();
  hot.start();
  ASSERT_TRUE(eventually([&] { return work.last_core == 1; }));

  ASSERT_TRUE(hot.drains());
  EXPECT_TRUE(eventually([&] { return !reply_queued[0] && !reply_queued[1]; }));
}

TEST_P(Movable, ANewOneGoesByMeasuredLoadAndByCountWhereLoadsAreAlike) {
  const Rig rig(two_cores());
  const Queue busy = rig.queue({.core = 0});
  const std::array<Queue, 3> idle = {rig.queue({.core = 1}), rig.queue({.core = 1}),
                                     rig.queue({.core = 1})};
  const auto core_of_new = [&](bool is_movable) {
    return rig.queue({.movable = is_movable}).core();
  };
  EXPECT_TRUE(eventually([&] { return core_of_new(true) == 0; }));

  Latch latch;
  busy.post([&] { latch.wait(); });
  EXPECT_TRUE(latch.holds());
  // Nothing can close on core 0 now, so these are kept.
  std::deque<Queue> made;
  made.push_back(rig.queue({}));
  EXPECT_EQ(made.back().core(), 0U);
  const auto long_enough = detail::Clock::now() + 2 * detail::LoadMeter::period;
  EXPECT_TRUE(eventually([&] { return detail::Clock::now() > long_enough; }));
  made.push_back(rig.queue({.movable = true}));
  EXPECT_EQ(made.back().core(), 1U);
  latch.open();
}

TEST_P(Movable, TheRuntimeCanEndWhileOneIsAwayAndItsHandleStaysSafe) {
  Rig rig(two_cores());
  std::array<Work, 2> work;
  std::array<Queue, 2> queues;
  if (!rig.soft) GTEST_SKIP() << "it injects completions";
  for (unsigned index = 0; index < 2; ++index) {
    QueueOptions options = movable;
    options.on_completions = [&rig, slow = work.at(index).hook()](Batch batch) {
      slow(batch);
      rig.inject(batch.queue(), 0);
    };
    queues.at(index) = rig.queue(options);
    rig.inject(queues.at(index), 0);
  }
  ASSERT_TRUE(eventually([&] { return work[0].ever_away || work[1].ever_away; }));
  rig.runtime.reset();

  EXPECT_GE(queues[0].stats().moves + queues[1].stats().moves, 2U);
  EXPECT_EQ(rig.soft->counts().open_cqs, 0U);
}

}  // namespace
}  // namespace cqrt::test

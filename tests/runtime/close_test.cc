// The guarantee "closed last", and shutdown.

#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <thread>
#include <utility>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using testing::SoftOptions;

/// Callbacks that check the guarantee for one queue.
struct Witness {
  QueueOptions options(Dispatch dispatch, const std::function<void(Batch)>& in_handler = {}) {
    return {.depth = 512,
            .budget = 8,
            .dispatch = dispatch,
            .on_completions =
                [this, in_handler](Batch batch) {
                  ++running;
                  EXPECT_EQ(closes, 0U);
                  if (in_handler) in_handler(batch);
                  completions += static_cast<unsigned>(batch.size());
                  --running;
                },
            .on_closed =
                [this](std::error_code error) {
                  EXPECT_EQ(running, 0U);
                  outcome = error.value();
                  ++closes;
                }};
  }
  [[nodiscard]] bool closed() const {
    return eventually([this] { return closes != 0; });
  }

  std::atomic<unsigned> running = 0;
  std::atomic<unsigned> completions = 0;
  std::atomic<unsigned> closes = 0;
  std::atomic<int> outcome = -1;
};

class ClosedLast : public ::testing::TestWithParam<Dispatch> {
 protected:
  /// Keeps the queue from ever running empty.
  std::function<void(Batch)> refill() {
    return
        [this](Batch batch) { rig.inject(batch.queue(), 0, static_cast<unsigned>(batch.size())); };
  }
  void TearDown() override {
    rig.runtime.reset();
    for (const Witness* const one : {&witness, &neighbour}) EXPECT_LE(one->closes, 1U);
    EXPECT_EQ(rig.soft->counts().open_cqs, 0U);
    EXPECT_EQ(rig.soft->counts().ack_faults, 0U);
  }

  Witness witness;
  Witness neighbour;
  Rig rig{{.workers = 2, .soft = SoftOptions{}}};
};

INSTANTIATE_TEST_SUITE_P(Close, ClosedLast,
                         ::testing::Values(Dispatch::pool, Dispatch::core, Dispatch::parallel));

// A reference to a temporary owner would be to a closed queue.
static_assert(!std::is_constructible_v<QueueRef, Queue> && !std::is_assignable_v<QueueRef&, Queue>);
static_assert(std::is_constructible_v<QueueRef, Queue&> && std::is_assignable_v<QueueRef&, Queue&>);

TEST_P(ClosedLast, AfterWhatHadAlreadyArrived) {
  const Queue queue = rig.queue(witness.options(GetParam()));
  rig.inject(queue, 0, 500);
  queue.close();
  ASSERT_TRUE(witness.closed());
  EXPECT_EQ(witness.completions, 500U);
  EXPECT_EQ(witness.outcome, 0);
}

TEST_P(ClosedLast, AfterTheResizesThatRaceWithIt) {
  const Queue queue = rig.queue(witness.options(GetParam()));
  rig.inject(queue, 0, 100);
  std::atomic<unsigned> resizes = 0;
  const auto resize_until_refused = [&](unsigned depth) {
    std::error_code error;
    while (!(error = queue.resize(depth))) ++resizes;
    EXPECT_EQ(error, std::errc::operation_canceled);
  };
  const std::jthread smaller(resize_until_refused, 200);
  const std::jthread larger(resize_until_refused, 900);
  EXPECT_TRUE(eventually([&] { return resizes >= 200; }));
  queue.close();
  ASSERT_TRUE(witness.closed());
  EXPECT_EQ(witness.completions, 100U);
  EXPECT_EQ(witness.outcome, 0);
}

TEST_P(ClosedLast, FromItsOwnHandlerWithTrafficStillArriving) {
  Latch injected;  // Or the handler could have the CQ destroyed while this thread still adds to it.
  const Queue queue = rig.queue(witness.options(GetParam(), [&](Batch batch) {
    injected.wait();
    refill()(batch);
    if (witness.completions > 100) batch.queue().close();
  }));
  rig.inject(queue, 0, 64);
  injected.open();
  EXPECT_TRUE(witness.closed());
}

TEST_P(ClosedLast, WhenAHandlerDestroysItsOwnQueueAndItsNeighbourMidBatch) {
  Queue other = rig.queue(neighbour.options(GetParam(), refill()));
  rig.inject(other, 0, 64);
  std::atomic<bool> first = true;
  Latch ready;
  Queue own = rig.queue(witness.options(GetParam(), [&](Batch batch) {
    ready.wait();
    if (!first.exchange(false)) return;
    other = {};
    own = {};
    for (const ibv_wc& entry : batch) EXPECT_LT(entry.wr_id, 200U);
  }));
  rig.inject(own, 0, 200);
  ready.open();

  EXPECT_TRUE(witness.closed());
  EXPECT_TRUE(neighbour.closed());
  EXPECT_LT(witness.completions, 200U);
}

TEST_P(ClosedLast, FromManyThreadsAtOnceAfterEveryFenceThatWasAccepted) {
  const Queue queue = rig.queue(witness.options(GetParam(), refill()));
  rig.inject(queue, 0, 64);
  std::atomic<int> promised = 0;
  const auto keep_promise = [&] {
    EXPECT_EQ(witness.closes + witness.running, 0U);
    --promised;
  };
  std::vector<std::thread> threads;
  while (threads.size() < 6) {
    threads.emplace_back([&, ref = QueueRef(queue)] {
      for (unsigned round = 0; round < 20; ++round) {
        if (!ref.fence(keep_promise)) ++promised;
        if (!ref.post(keep_promise)) ++promised;
        if (round >= 10) ref.close();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  ASSERT_TRUE(witness.closed());
  EXPECT_EQ(promised, 0);
}

TEST_P(ClosedLast, DuringShutdownWithTrafficStillArriving) {
  const Queue queue = rig.queue(witness.options(GetParam(), refill()));
  rig.inject(queue, 0, 64);
  std::thread closer([ref = QueueRef(queue)] { ref.close(); });
  rig.runtime.reset();
  closer.join();
  EXPECT_EQ(witness.closes, 1U);
}

TEST_P(ClosedLast, TheDestructorWaitsAndStartsNoFurtherHandler) {
  Latch handler;
  auto queue = std::make_unique<Queue>(
      rig.queue(witness.options(GetParam(), [&](Batch) { handler.wait(); })));
  const QueueRef ref = *queue;
  rig.inject(ref, 0, 400);
  ASSERT_TRUE(handler.holds());
  std::thread destroyer([&] {
    queue.reset();
    EXPECT_EQ(witness.closes, 1U);
  });
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(ref.post([] {})); }));
  handler.open();
  destroyer.join();
  EXPECT_LE(witness.completions, 16U);  // One batch on each of the two workers.
}

TEST_P(ClosedLast, WithAQueueAndALeaseThatOutliveTheRuntime) {
  Lease lease;
  const auto captured = std::make_shared<int>();
  const Queue queue =
      rig.queue(witness.options(GetParam(), [&, captured](Batch batch) { lease = batch.keep(); }));
  rig.inject(queue, 42);
  rig.runtime.reset();

  EXPECT_EQ(witness.closes, 1U);
  EXPECT_EQ(captured.use_count(), 1);
  ASSERT_EQ(lease.size(), 1U);
  EXPECT_EQ(lease[0].wr_id, 42U);
  EXPECT_EQ(queue.cq(), nullptr);
  EXPECT_EQ(queue.fence([] {}), std::errc::operation_canceled);
  EXPECT_EQ(queue.post([] {}), std::errc::operation_canceled);
  EXPECT_EQ(queue.resize(8), std::errc::operation_canceled);
  queue.close();
}

TEST_P(ClosedLast, WithoutWaitingForHeldLeases) {
  Journal<std::shared_ptr<Lease>> kept;
  const Queue queue = rig.queue(witness.options(
      GetParam(), [&](Batch batch) { kept.add(std::make_shared<Lease>(batch.keep())); }));
  rig.inject(queue, 0, 512);
  ASSERT_TRUE(eventually([&] { return witness.completions == 512; }));
  rig.inject(queue, 512, 100);
  queue.close();
  ASSERT_TRUE(witness.closed());
  EXPECT_EQ(witness.completions, 612U);
}

TEST(Close, AHandlerClosesItsQueueOnAnyDeviceWhileWritesGoOn) {
  Witness witness;
  const Rig rig({.workers = 1});
  std::optional<Link> link;
  const Queue queue = rig.queue(witness.options(Dispatch::pool, [&](Batch batch) {
    for (const ibv_wc& entry : batch) link->write(entry.wr_id);
    if (witness.completions > 100) batch.queue().close();
  }));
  link.emplace(queue.cq());
  queue.post([&] {
    for (unsigned id = 0; id < 16; ++id) link->write(id);
  });
  EXPECT_TRUE(witness.closed());
}

TEST(Close, ReportsQpsThatStillUseTheCqAndDestroysItOnceTheyAreGone) {
  const unsigned fds_before = open_fds();
  Journal<std::error_code> closed;
  Rig rig;
  const unsigned fds_with_device = open_fds();
  const Queue queue = rig.queue({.name = "busy\n{}", .on_closed = closed.recorder()});
  {
    const Link link(queue.cq());
    queue.close();
    ASSERT_TRUE(closed.reaches(1));
    EXPECT_EQ(closed.at(0), std::errc::device_or_resource_busy);
    EXPECT_TRUE(eventually([&] { return rig.logged(R"(queue 'busy\x0a{}')", "QPs still use"); }));
  }
  rig.soft.reset();
  rig.device = {};
  // The context closes only when its last CQ is destroyed.
  EXPECT_TRUE(eventually([&] { return open_fds() < fds_with_device; }));
  EXPECT_GT(fds_with_device, fds_before);
  EXPECT_EQ(closed.size(), 1U);
}

TEST(Close, ACqThatQpsUseAtShutdownIsDestroyedWithTheLastDevice) {
  Rig rig({.soft = SoftOptions{}});
  const Queue queue = rig.queue({});
  {
    const Link link(queue.cq());
    rig.runtime.reset();
  }
  EXPECT_EQ(rig.soft->counts().open_cqs, 1U);
  rig.device = {};
  EXPECT_EQ(rig.soft->counts().open_cqs, 0U);
  EXPECT_EQ(rig.soft->counts().open_channels, 0U);
}

TEST(Close, AQueueClosesWhatItOwnsEvenIfItsRefWasAssignedTo) {
  const Rig rig;
  const Queue other = rig.queue({});
  QueueRef owned;
  {
    Queue queue = rig.queue({});
    owned = std::exchange<QueueRef>(queue, other);
  }
  EXPECT_EQ(owned.cq(), nullptr);
  EXPECT_NE(other.cq(), nullptr);
}

TEST(Close, LetsGoOfABorrowedContextBeforeTheLastOnClosed) {
  const testing::SoftDevice soft;
  Runtime runtime;
  Journal<testing::SoftCounts> counts;
  const Queue queue =
      runtime.create_queue(runtime.attach(soft.context()),
                           {.on_closed = [&](std::error_code) { counts.add(soft.counts()); }});
  queue.close();
  ASSERT_TRUE(counts.reaches(1));
  EXPECT_EQ(counts.at(0).open_cqs + counts.at(0).open_channels, 0U);
}

TEST(Shutdown, JoinsEveryThreadWhenAllCoresAreAsleep) {
  std::thread([] {}).join();  // A sanitizer starts a thread of its own with the first.
  const unsigned threads = live_threads();
  const unsigned fds = open_fds();
  {
    const Rig rig({.cores = 2, .workers = 2});
    const Queue queue = rig.queue({.on_completions = [](Batch) {}});
    ASSERT_TRUE(rig.falls_asleep());
  }
  EXPECT_TRUE(eventually([&] { return live_threads() <= threads; }));
  EXPECT_EQ(open_fds(), fds);
}

TEST(Shutdown, RacedAgainstTheStartAThousandTimes) {
  const Config config =
      config_for({.workers = 1, .adjust = [](Config& all) { all.log_level = LogLevel::off; }});
  const Runtime keeps_hwlocs_plugins_loaded(config);
  std::atomic<unsigned> exits = 0;
  // Emulated CPUs take a hundred times as long.
  const unsigned rounds = device_under_test() == "soft" ? 1000 : 20;
  for (unsigned round = 0; round < rounds; ++round) {
    const Runtime runtime(config, {.on_exit = [&](const Core&) { ++exits; }});
  }
  EXPECT_EQ(exits, rounds);
}

TEST(Shutdown, RefusesAQueueThatAHandlerCreatesMeanwhile) {
  Journal<std::error_code> refusals;
  Rig rig({.soft = SoftOptions{}});
  Runtime& runtime = *rig.runtime;
  const Queue queue = rig.queue({.on_closed = [&](std::error_code) {
    refusals.add(error_from([&] { std::ignore = runtime.create_queue(rig.device, {}); }).code());
  }});
  rig.runtime.reset();
  EXPECT_EQ(refusals.at(0), std::errc::operation_canceled);
  EXPECT_EQ(rig.soft->counts().open_cqs, 0U);
}

TEST(ShutdownDeathTest, AbortsWithAMessageOnTheRuntimesOwnThread) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const Dispatch dispatch : {Dispatch::core, Dispatch::pool}) {
    const auto destroy_in_a_callback = [dispatch] {
      Rig rig({.workers = 1, .soft = SoftOptions{}});
      const Queue queue = rig.queue({.dispatch = dispatch});
      queue.post([&] { rig.runtime.reset(); });
      Latch().wait();
    };
    EXPECT_DEATH(destroy_in_a_callback(), "destroyed on one of its own threads");
  }
}

}  // namespace
}  // namespace cqrt::test

// The pool: dispatch modes, the traps of oneTBB, and the guarantee "bounded".

#include "runtime/pool/pool.h"

#include <gtest/gtest.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <random>
#include <set>
#include <stdexcept>
#include <thread>

#include "tests/support/bare_services.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

RigOptions with_workers(unsigned workers) {
  return {.workers = workers, .soft = testing::SoftOptions{}};
}

std::thread::id thread_of(const Core& core) {
  Journal<std::thread::id> ids;
  core.post([&] { ids.add(std::this_thread::get_id()); });
  return ids.reaches(1) ? ids.at(0) : std::thread::id();
}

std::thread::id thread_of_handler(const Rig& rig, Dispatch dispatch) {
  Journal<std::thread::id> ids;
  const Queue queue = rig.queue({.dispatch = dispatch, .on_completions = [&](Batch) {
                                   EXPECT_EQ(this_core(), 0U);
                                   ids.add(std::this_thread::get_id());
                                 }});
  rig.inject(queue, 0);
  return ids.reaches(1) ? ids.at(0) : std::thread::id();
}

TEST(Dispatching, RunsHandlersWhereTheModeSays) {
  const Rig pooled(with_workers(1));
  const std::thread::id core = thread_of(pooled.runtime->cores()[0]);
  EXPECT_EQ(thread_of_handler(pooled, Dispatch::core), core);
  EXPECT_NE(thread_of_handler(pooled, Dispatch::pool), core);
  EXPECT_NE(thread_of_handler(pooled, Dispatch::parallel), core);

  const Rig alone(with_workers(0));
  EXPECT_EQ(thread_of_handler(alone, Dispatch::pool), thread_of(alone.runtime->cores()[0]));
  EXPECT_EQ(this_core(), std::nullopt);
}

TEST(Dispatching, ParallelBatchesOverlapAndOtherCallbacksWaitForThemAll) {
  const Rig rig(with_workers(3));
  Journal<int> order;
  Latch handlers;
  const Queue queue =
      rig.queue({.budget = 1, .dispatch = Dispatch::parallel, .on_completions = [&](Batch) {
                   handlers.wait();
                   order.add(0);
                 }});
  rig.inject(queue, 0, 2);
  ASSERT_TRUE(handlers.holds(2));
  queue.post([&] { order.add(1); });
  ASSERT_TRUE(rig.falls_asleep());
  handlers.open();

  ASSERT_TRUE(order.reaches(3));
  EXPECT_EQ(order.all(), (std::vector{0, 0, 1}));
}

TEST(Dispatching, QueuesCreatedWithEachOtherShareACoreAndNeverOverlap) {
  RigOptions options = with_workers(3);
  options.cores = 2;
  const Rig rig(options);
  std::atomic<unsigned> inside = 0;
  std::atomic<unsigned> handled = 0;
  const auto handler = [&](Batch batch) {
    EXPECT_EQ(++inside, 1U);
    std::this_thread::yield();
    --inside;
    handled += static_cast<unsigned>(batch.size());
  };
  const Queue send = rig.queue({.depth = 1000, .budget = 2, .on_completions = handler});
  const Queue receive =
      rig.queue({.depth = 1000, .budget = 2, .with = send, .on_completions = handler});
  rig.inject(send, 0, 1000);
  rig.inject(receive, 0, 1000);

  EXPECT_EQ(send.core(), receive.core());
  EXPECT_TRUE(eventually([&] { return handled == 2000; }));
}

TEST(Dispatching, ASharedPoolLendsOneCoresWorkerToAnother) {
  RigOptions options = with_workers(1);
  options.cores = 2;
  options.adjust = [](Config& config) { config.cores[0].pool = PoolMode::shared; };
  const Rig rig(options);
  Latch handlers;
  const auto handler = [&](Batch) {
    EXPECT_EQ(this_core(), 1U);
    handlers.wait();
  };
  const Queue first = rig.queue({.core = 1, .on_completions = handler});
  const Queue second = rig.queue({.core = 1, .on_completions = handler});
  rig.inject(first, 0);
  rig.inject(second, 0);

  EXPECT_TRUE(handlers.holds(2));
  handlers.open();
}

TEST(TbbTraps, HandlersRunAsTasksOfAnArenaThatSummonsNoThreadOfTbbs) {
  for (const std::size_t host_limit : {1, 8}) {
    const tbb::global_control limit(tbb::global_control::max_allowed_parallelism, host_limit);
    const Rig rig(with_workers(2));
    const std::span<const unsigned> cpus = rig.runtime->cores()[0].workers();
    const unsigned threads = live_threads();
    Sequence sequence;
    const Queue queue = rig.queue({.on_completions = [&](Batch batch) {
      EXPECT_NE(tbb::task::current_context(), nullptr);
      EXPECT_EQ(tbb::this_task_arena::max_concurrency(), 2);
      EXPECT_NE(std::ranges::count(cpus, static_cast<unsigned>(sched_getcpu())), 0);
      tbb::parallel_for(0, 100, [](int) {});
      sequence.take(batch);
    }});
    for (unsigned id = 0; id < 50; ++id) {
      rig.inject(queue, id);
      ASSERT_TRUE(sequence.reaches(id + 1));
    }
    EXPECT_LE(live_threads(), threads);
    EXPECT_EQ(tbb::global_control::active_value(tbb::global_control::max_allowed_parallelism),
              host_limit);
  }
}

class FunctionTask final : public detail::StrandTask {
 public:
  explicit FunctionTask(std::function<void()> function) : function_(std::move(function)) {}
  std::shared_ptr<void> run(detail::Activity& /*activity*/) noexcept override {
    function_();
    return nullptr;
  }

 private:
  std::function<void()> function_;
};

struct Aim {
  unsigned workers;
  WaitMode wait;
};

class FallingAsleep : public ::testing::TestWithParam<Aim> {};
INSTANTIATE_TEST_SUITE_P(TbbTraps, FallingAsleep,
                         ::testing::Values(Aim{1, WaitMode::event}, Aim{1, WaitMode::adaptive},
                                           Aim{3, WaitMode::event}, Aim{3, WaitMode::adaptive}));

// Each hand-off follows the last task by a random time around what a worker takes to fall asleep,
// and nothing follows it, so one that is missed stays missed. Of several workers, one is blocked.
TEST_P(FallingAsleep, NoHandOffIsMissed) {
  constexpr auto max_spin = 3us;
  BareServices services;
  detail::Strand blocked_strand(0, 1, std::make_shared<detail::Gate>());
  detail::Strand strand(0, 1, std::make_shared<detail::Gate>());
  std::atomic<unsigned> done = 0;
  Latch blocked;
  FunctionTask blocker([&] { blocked.wait(); });
  FunctionTask task([&] { ++done; });
  detail::Pool pool(services, 0,
                    {.wait = GetParam().wait,
                     .max_spin = max_spin,
                     .workers = std::vector<unsigned>(GetParam().workers)});
  pool.start([](unsigned) {});
  if (GetParam().workers > 1) {
    pool.submit(blocked_strand, blocker);
    ASSERT_TRUE(blocked.holds());
  }

  std::mt19937 random(1);
  const auto longest = GetParam().wait == WaitMode::event ? 600ns : 600ns + max_spin;
  for (unsigned round = 1; round <= 20'000; ++round) {
    pool.submit(strand, task);
    const auto stop_spinning = detail::Clock::now() + 100us;
    while (done != round && detail::Clock::now() < stop_spinning) detail::cpu_relax();
    if (!eventually([&] { return done == round; })) {
      ADD_FAILURE() << "hand-off " << round << " was missed";
      break;
    }
    const auto aim = detail::Clock::now() + 1ns * (random() % longest.count());
    while (detail::Clock::now() < aim) detail::cpu_relax();
  }
  blocked.open();
}

TEST(TbbTraps, FairWhenOneWorkerServesTwoSaturatedQueuesAndAQuietOne) {
  const Rig rig(with_workers(1));
  Journal<char> turns;
  Latch worker;
  const auto make = [&](char name) {
    return rig.queue({.depth = 1000, .budget = 16, .on_completions = [&, name](Batch) {
                        worker.wait();
                        turns.add(name);
                      }});
  };
  const std::array<Queue, 3> queues = {make('a'), make('b'), make('q')};
  Latch core;
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  rig.inject(queues[0], 0, 1000);
  rig.inject(queues[1], 0, 1000);
  core.open();
  ASSERT_TRUE(eventually([&] { return queues[0].stats().stalled && queues[1].stats().stalled; }));
  rig.inject(queues[2], 0);
  ASSERT_TRUE(eventually([&] { return queues[2].stats().ring_fill == 1; }));
  ASSERT_TRUE(rig.falls_asleep());
  worker.open();

  ASSERT_TRUE(turns.reaches(9));
  const std::vector<char> all = turns.all();
  const std::string order(all.begin(), all.begin() + 9);
  EXPECT_TRUE(order == "abqababab" || order == "baqbababa") << order;
}

TEST(TbbTraps, NoOtherHandlersWorkRunsInsideAParallelFor) {
  const Rig rig(with_workers(1));
  Journal<std::string> order;
  tbb::task_group stray;
  Latch inside;
  const Queue spawner = rig.queue({.on_completions = [&](Batch) {
    if (order.size() == 0) {
      stray.run([&] { order.add("stray task"); });
      order.add("spawned");
    } else {
      stray.wait();
      order.add("other handler");
    }
  }});
  const Queue looper = rig.queue({.on_completions = [&](Batch) {
    tbb::parallel_for(
        0, 64, [&](int) { inside.wait(); }, tbb::simple_partitioner());
    order.add("loop done");
  }});
  rig.inject(spawner, 0);
  ASSERT_TRUE(order.reaches(1));
  rig.inject(looper, 0);
  ASSERT_TRUE(inside.holds());
  rig.inject(spawner, 1);
  ASSERT_TRUE(eventually([&] { return spawner.stats().ring_fill == 1; }));
  inside.open();

  ASSERT_TRUE(order.reaches(4));
  EXPECT_EQ(order.all(),
            (std::vector<std::string>{"spawned", "loop done", "stray task", "other handler"}));
}

TEST(TbbTraps, AHandlerThatThrowsOrCancelsItsContextDropsNoLaterWork) {
  const Rig rig(with_workers(1));
  Journal<Error> errors;
  Sequence sequence;
  std::atomic<unsigned> iterations = 0;
  Latch worker;
  const Queue queue = rig.queue({.on_completions =
                                     [&](Batch batch) {
                                       worker.wait();
                                       tbb::parallel_for(0, 10, [&](int) { ++iterations; });
                                       sequence.take(batch);
                                       if (batch[0].wr_id % 2 == 0) throw std::runtime_error("no");
                                       tbb::task::current_context()->cancel_group_execution();
                                     },
                                 .on_error = errors.recorder()});
  for (unsigned id = 0; id < 6; ++id) {
    rig.inject(queue, id);
    ASSERT_TRUE(eventually([&] { return queue.stats().ring_fill == id + 1; }));
  }
  worker.open();

  EXPECT_TRUE(sequence.reaches(6));
  EXPECT_EQ(iterations, 60U);
  EXPECT_EQ(errors.size(), 3U);
}

TEST(Bounded, ABacklogStaysInItsCqAndABlockedHandlerHoldsOneWorker) {
  const Rig rig(with_workers(2));
  Sequence slow_sequence;
  Sequence other_sequence;
  std::set<const ibv_wc*> buffers;
  Latch blocked;
  const Queue slow =
      rig.queue({.depth = 100'000, .may_block = true, .on_completions = [&](Batch batch) {
                   blocked.wait();
                   buffers.insert(batch.begin());
                   slow_sequence.take(batch);
                 }});
  const Queue other = rig.queue({.on_completions = other_sequence.handler()});

  rig.inject(slow, 0, 100'000);
  ASSERT_TRUE(eventually([&] { return slow.stats().stalled; }));
  ASSERT_TRUE(rig.falls_asleep());
  rig.inject(other, 0, 100);

  EXPECT_TRUE(other_sequence.reaches(100));
  const QueueStats stats = slow.stats();
  EXPECT_EQ(stats.ring_fill, stats.ring_size);
  EXPECT_LE(stats.completions, stats.ring_size * 64U);
  blocked.open();
  ASSERT_TRUE(slow_sequence.reaches(100'000));
  EXPECT_LE(buffers.size(), 3 * stats.ring_size);
}

class Leasing : public ::testing::TestWithParam<Dispatch> {};
INSTANTIATE_TEST_SUITE_P(Bounded, Leasing,
                         ::testing::Values(Dispatch::core, Dispatch::pool, Dispatch::parallel));

TEST_P(Leasing, HeldLeasesPauseTheirOwnQueueOnlyAndKeepTheirEntriesInPlace) {
  const Rig rig(with_workers(2));
  Journal<std::shared_ptr<Lease>> kept;
  Sequence other_sequence;
  const Queue queue =
      rig.queue({.depth = 32, .dispatch = GetParam(), .on_completions = [&](Batch batch) {
                   if (batch[0].wr_id >= 32) return kept.add(nullptr);
                   auto lease = std::make_shared<Lease>(batch.keep());
                   const Lease second_owner = batch.keep();
                   EXPECT_EQ(lease->begin(), batch.begin());
                   kept.add(std::move(lease));
                 }});
  const Queue other = rig.queue({.depth = 1000, .on_completions = other_sequence.handler()});
  for (unsigned id = 0; id < 32; ++id) {
    rig.inject(queue, id);
    ASSERT_TRUE(kept.reaches(id + 1));
  }
  ASSERT_TRUE(rig.falls_asleep());

  rig.inject(queue, 32);
  rig.inject(other, 0, 1000);

  EXPECT_TRUE(other_sequence.reaches(1000));
  ASSERT_TRUE(eventually([&] { return queue.stats().stalled; }));
  EXPECT_EQ(kept.size(), 32U);
  for (unsigned id = 0; id < 32; ++id) EXPECT_EQ((*kept.at(id))[0].wr_id, id);
  std::thread([&] { *kept.at(17) = {}; }).join();
  EXPECT_TRUE(kept.reaches(33));
}

TEST(Fair, AQueueThatWaitsAtASharedGateGoesAheadOfItsPartnersBacklog) {
  const Rig rig(with_workers(2));
  Latch latch;
  Journal<char> order;
  const Queue busy = rig.queue({.budget = 1, .on_completions = [&](Batch) {
                                  latch.wait();
                                  order.add('b');
                                }});
  const Queue partner = rig.queue({.with = busy, .on_completions = [&](Batch) { order.add('p'); }});
  const Queue stranger = rig.queue({.on_completions = [&](Batch) { order.add('s'); }});
  rig.inject(busy, 0, 4);
  EXPECT_TRUE(latch.holds());
  EXPECT_TRUE(eventually([&] { return busy.stats().ring_fill == 4; }));
  rig.inject(partner, 0);
  EXPECT_TRUE(eventually([&] { return partner.stats().ring_fill == 1; }));
  // The other worker comes to this after it has left the partner at the gate.
  rig.inject(stranger, 0);
  EXPECT_TRUE(order.reaches(1));

  latch.open();
  ASSERT_TRUE(order.reaches(6));
  EXPECT_EQ(order.all(), (std::vector{'s', 'b', 'p', 'b', 'b', 'b'}));
}

TEST(Fair, AWorkerStaysWithAQueueOnlyWhileNoOtherIsReady) {
  const Rig rig(with_workers(1));
  Latch latch;
  Journal<char> order;
  const Queue busy = rig.queue({.budget = 1, .on_completions = [&](Batch batch) {
                                  if (batch[0].wr_id == 2) latch.wait();
                                  order.add('b');
                                }});
  const Queue quiet = rig.queue({.on_completions = [&](Batch) { order.add('q'); }});
  rig.inject(busy, 0, 5);
  EXPECT_TRUE(latch.holds());
  rig.inject(quiet, 0);
  // The core runs this after the turn in which it has handed the completion over.
  Journal<bool> handed_over;
  EXPECT_TRUE(eventually([&] { return quiet.stats().ring_fill == 1; }));
  rig.runtime->cores()[0].post([&] { handed_over.add(true); });
  EXPECT_TRUE(handed_over.reaches(1));

  latch.open();
  ASSERT_TRUE(order.reaches(6));
  EXPECT_EQ(order.all(), (std::vector{'b', 'b', 'b', 'q', 'b', 'b'}));
}

}  // namespace
}  // namespace cqrt::test

// cqrt::parallel: idle workers help a handler's TBB algorithms, and go back to their queues.

#include <gtest/gtest.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <memory>
#include <set>
#include <stdexcept>
#include <string>
#include <thread>

#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

RigOptions with_workers(unsigned workers) {
  return {.workers = workers, .soft = testing::SoftOptions{}};
}

std::string name_of_this_thread() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return name.data();
}

/// Runs loops until that many threads have taken part, and returns their names.
std::set<std::string> spread_over(std::size_t threads) {
  Journal<std::string> names;
  std::set<std::string> seen;
  EXPECT_TRUE(eventually([&] {
    tbb::parallel_for(0, 64, [&](int) {
      EXPECT_EQ(this_core(), 0U);
      names.add(name_of_this_thread());
      std::this_thread::yield();
    });
    for (const std::string& name : names.all()) seen.insert(name);
    return seen.size() >= threads;
  }));
  return seen;
}

TEST(Parallel, SpreadsOverThePoolsWorkersAndNoOtherThread) {
  const Rig rig(with_workers(3));
  const unsigned threads = live_threads();
  Journal<std::set<std::string>> results;
  const Queue queue = rig.queue({.on_completions = [&](Batch) {
    results.add(parallel([] { return parallel([] { return spread_over(3); }); }));
  }});
  for (unsigned round = 0; round < 5; ++round) {
    rig.inject(queue, round);
    ASSERT_TRUE(results.reaches(round + 1));
    EXPECT_EQ(results.at(round),
              (std::set<std::string>{"cqrt-pool0.0", "cqrt-pool0.1", "cqrt-pool0.2"}));
  }
  EXPECT_LE(live_threads(), threads);
}

TEST(Parallel, AnywhereElseItOnlyCallsTheFunction) {
  EXPECT_EQ(*parallel([kept = std::make_unique<int>(7)]() mutable { return std::move(kept); }), 7);

  const Rig rig(with_workers(2));
  Journal<std::string> names;
  rig.runtime->cores()[0].post([&] { parallel([&] { names.add(name_of_this_thread()); }); });
  ASSERT_TRUE(names.reaches(1));
  EXPECT_EQ(names.at(0), "cqrt-core0");
}

TEST(Parallel, AHelperLeavesForAReadyQueueWhileTheFunctionStillRuns) {
  const Rig rig(with_workers(2));
  Latch function;
  Journal<std::size_t> threads;
  Sequence sequence;
  const Queue inviter = rig.queue({.on_completions = [&](Batch) {
    parallel([&] {
      threads.add(spread_over(2).size());
      function.wait();
      threads.add(spread_over(2).size());
    });
  }});
  const Queue other = rig.queue({.on_completions = sequence.handler()});
  rig.inject(inviter, 0);
  EXPECT_TRUE(function.holds());

  for (unsigned id = 0; id < 100; ++id) {
    rig.inject(other, id);
    EXPECT_TRUE(sequence.reaches(id + 1));
  }
  function.open();
  ASSERT_TRUE(threads.reaches(2));
  EXPECT_EQ(threads.all(), (std::vector<std::size_t>{2, 2}));
}

TEST(Parallel, AHelperThatIsHeldUpInATaskDoesNotKeepAnotherFromAReadyQueue) {
  for (unsigned round = 0; round < 10; ++round) {
    const Rig rig(with_workers(3));
    Latch latch;
    Sequence sequence;
    const Queue inviter = rig.queue({.on_completions = [&](Batch) {
      parallel([&] {
        spread_over(3);
        tbb::parallel_for(0, 2, [&](int) { latch.wait(); });
      });
    }});
    const Queue other = rig.queue({.on_completions = sequence.handler()});
    rig.inject(inviter, 0);
    EXPECT_TRUE(latch.holds());
    rig.inject(other, 0);
    EXPECT_TRUE(sequence.reaches(1));
    latch.open();
  }
}

TEST(Parallel, EveryLoopEndsThoughHelpersKeepBeingCalledAway) {
  const Rig rig(with_workers(3));
  std::atomic<unsigned> iterations = 0;
  const auto handler = [&](Batch) {
    parallel([&] { tbb::parallel_for(0, 100, [&](int) { ++iterations; }); });
  };
  const std::array<Queue, 2> queues = {rig.queue({.budget = 1, .on_completions = handler}),
                                       rig.queue({.budget = 1, .on_completions = handler})};
  for (unsigned round = 1; round <= 200; ++round) {
    for (const Queue& queue : queues) rig.inject(queue, 0, 2);
    ASSERT_TRUE(eventually([&] { return iterations == round * 400; }));
  }
}

TEST(Parallel, WhatItThrowsReachesTheCallerAndTheHelpersGoBackToSleep) {
  const Rig rig(with_workers(2));
  Journal<Error> errors;
  const Queue queue = rig.queue({.on_completions =
                                     [](Batch) {
                                       parallel([] {
                                         spread_over(2);
                                         throw std::runtime_error("no");
                                       });
                                     },
                                 .on_error = errors.recorder()});
  rig.inject(queue, 0);
  ASSERT_TRUE(errors.reaches(1));
  EXPECT_TRUE(mentions(errors.at(0), "threw: no"));
  // The Runtime's end joins the workers, which a helper that was never dismissed would prevent.
}

}  // namespace
}  // namespace cqrt::test

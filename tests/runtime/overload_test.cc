// Floods of posts, peaks of buffers, and memory that runs out.

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "tests/support/allocations.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using testing::SoftOptions;

TEST(Flood, OfPostsFencesOrTimersIsPassedByOtherWorkAndKeepsItsOwnOrder) {
  constexpr unsigned flood = 10'000;
  for (const std::string kind : {"queue post", "fence", "core post", "timer"}) {
    const Rig rig({.cores = 0, .soft = SoftOptions{}, .runtime = {.host_cores = 1}});
    const Core& core = rig.runtime->cores()[0];
    const Queue flooded = rig.queue({.on_completions = [](Batch) {}});
    std::vector<unsigned> ran;
    for (unsigned index = 0; index < flood; ++index) {
      const auto function = [&ran, index] { ran.push_back(index); };
      if (kind == "queue post") flooded.post(function);
      if (kind == "fence") flooded.fence(function);
      if (kind == "core post") core.post(function);
      if (kind == "timer") core.after({}, function).detach();
    }
    Sequence sequence;
    const Queue fresh = rig.queue({.on_completions = sequence.handler()});
    rig.inject(fresh, 0);
    bool posted = false;
    fresh.post([&] { posted = true; });

    for (unsigned turns = 0; turns < 4; ++turns) core.poll();
    EXPECT_TRUE(posted && sequence.count() == 1) << kind;

    while (ran.size() < flood) core.poll();
    EXPECT_TRUE(std::ranges::is_sorted(ran)) << kind;
  }
}

TEST(Flood, WithoutOnePostsKeepTheirOrderAcrossQueuesAndTheCore) {
  const Rig rig({.cores = 0, .soft = SoftOptions{}, .runtime = {.host_cores = 1}});
  const Core& core = rig.runtime->cores()[0];
  const std::array queues = {rig.queue({}), rig.queue({})};
  std::vector<unsigned> ran;
  for (unsigned index = 0; index < 90; ++index) {
    const auto function = [&ran, index] { ran.push_back(index); };
    EXPECT_FALSE(index % 3 == 2 ? core.post(function) : queues.at(index % 3).post(function));
  }
  while (ran.size() < 90) core.poll();
  EXPECT_TRUE(std::ranges::is_sorted(ran));
}

TEST(OutOfMemory, EachCallSaysSoWhicheverAllocationFailsAndHoldsUpNoClose) {
  const Rig rig({.workers = 1, .soft = SoftOptions{}});
  const Queue queue = rig.queue({.on_completions = [](Batch) {}});
  Link link(queue.cq());
  std::atomic<unsigned> ran = 0;
  const auto run = [&ran](auto...) { ++ran; };
  const std::vector<std::function<std::error_code()>> calls = {
      [&] { return queue.post(run); },
      [&] { return queue.fence(run); },
      [&] { return rig.runtime->cores()[0].post(run); },
      [&] { return queue.retire(link.qp(), run); },
      [&] {
        return queue.release(
            link.qp(), [&link](ibv_qp*) { link.destroy_qp(); }, run);
      },
  };
  for (unsigned index = 0; index < calls.size(); ++index) {
    int allowed = 0;
    for (std::error_code error;; ++allowed) {
      allow_allocations(allowed);
      error = calls[index]();
      allow_allocations(any_number);
      if (!error) break;
      ASSERT_EQ(error, std::errc::not_enough_memory);
    }
    EXPECT_GT(allowed, 0);
    ASSERT_TRUE(eventually([&] { return ran == index + 1; }));
  }
}

TEST(OutOfMemory, PostsAndFencesThatWereAcceptedNeedNoMoreAndNorDoesTheWatchdog) {
  const Rig rig({.workers = 1, .soft = SoftOptions{}, .adjust = [](Config& config) {
                   config.stall_limit = std::chrono::milliseconds(1);
                 }});
  const std::array queues = {rig.queue({.on_completions = [](Batch) {}}), rig.queue({})};
  std::atomic<unsigned> ran = 0;
  const std::function<bool()> all_ran = [&] { return ran == 400; };
  for (const Queue& queue : queues) queue.post([&] { ++ran; });
  ASSERT_TRUE(eventually([&] { return ran == 2; }) && rig.falls_asleep());
  ran = 0;
  Latch core;
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  for (unsigned count = 0; count < 100; ++count) {
    for (const Queue& queue : queues) {
      queue.post([&] { ++ran; });
      queue.fence([&] { ++ran; });
    }
  }

  refuse_allocations_on_every_thread(true);
  const bool watchdog_was_refused = eventually([] { return refusals_on_every_thread() != 0; });
  core.open();
  const bool done = eventually(all_ran);
  refuse_allocations_on_every_thread(false);

  EXPECT_TRUE(watchdog_was_refused && done);
}

bool is_mapped(const ibv_wc* entry) {
  const auto page = reinterpret_cast<std::uintptr_t>(entry) / getpagesize() * getpagesize();
  return msync(reinterpret_cast<void*>(page), 1, MS_ASYNC) == 0;
}

TEST(Peak, ItsBuffersAreGivenBackThoughTheCoreHasSleptSinceAndThoseStillHeldStay) {
  constexpr unsigned peak = 4000;
  const Rig rig({.soft = SoftOptions{}});
  std::vector<Lease> leases;
  std::vector<const ibv_wc*> places;
  Sequence sequence;
  const Queue queue =
      rig.queue({.depth = 2 * peak, .budget = 1, .on_completions = [&](Batch batch) {
                   leases.push_back(batch.keep());
                   places.push_back(batch.begin());
                   sequence.take(batch);
                 }});
  for (std::uint64_t round = 0; round < 2; ++round) {
    rig.inject(queue, round * peak, peak);
    ASSERT_TRUE(sequence.reaches((round + 1) * peak));
    // Long enough for a trim that finds nothing to free.
    Journal<bool> waited;
    rig.runtime->cores()[0]
        .after(std::chrono::milliseconds(300), [&] { waited.add(true); })
        .detach();
    ASSERT_TRUE(waited.reaches(1));

    const Lease kept = std::move(leases.at(peak / 2));
    leases.clear();

    EXPECT_TRUE(eventually([&] { return std::ranges::count_if(places, is_mapped) < peak / 8; }));
    EXPECT_EQ(kept[0].wr_id, round * peak + peak / 2);
    places.clear();
  }
}

}  // namespace
}  // namespace cqrt::test

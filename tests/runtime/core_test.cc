// The host's work on a core, and cores that the host drives.

#include <event2/event.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "runtime/base/owned_fd.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;
using testing::SoftOptions;

class CoreWork : public ::testing::TestWithParam<WaitMode> {
 protected:
  Journal<int> calls;
  Rig rig{{.wait = GetParam(), .soft = SoftOptions{}}};
  Core core = rig.runtime->cores()[0];
};

INSTANTIATE_TEST_SUITE_P(Modes, CoreWork,
                         ::testing::Values(WaitMode::adaptive, WaitMode::event, WaitMode::busy));

TEST_P(CoreWork, PostsRunOnceInOrderEvenAtShutdownAndAreRefusedAfterIt) {
  std::vector<int> expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  core.post([] { throw std::runtime_error("logged"); });
  for (const int value : expected) EXPECT_FALSE(core.post([&, value] { calls.add(value); }));
  rig.runtime.reset();

  EXPECT_EQ(calls.all(), expected);
  EXPECT_TRUE(rig.logged("core 0: a posted function threw: logged"));
  EXPECT_EQ(core.post([] {}), std::errc::operation_canceled);
  EXPECT_EQ(error_from([&] { core.after(1s, [] {}).detach(); }).code(),
            std::errc::operation_canceled);
}

TEST_P(CoreWork, TimersRunInDeadlineOrderNeverEarlyAndNotOnceCancelled) {
  const auto start = steady_clock::now();
  core.post([&] {
    for (const int delay : {2, 4, 30}) {
      const auto note = [&, delay] {
        EXPECT_GE(steady_clock::now() - start, delay * 1ms);
        calls.add(delay);
      };
      core.after(delay * 1ms, note).detach();
    }
    core.after(1ms, [&] { calls.add(-1); }).cancel();
  });
  const Subscription never = core.after(std::chrono::nanoseconds::max(), [&] { calls.add(-2); });

  ASSERT_TRUE(calls.reaches(3));
  EXPECT_EQ(calls.all(), (std::vector{2, 4, 30}));
}

TEST_P(CoreWork, APeriodicTimerMayCancelItself) {
  const auto captured = std::make_shared<int>();
  Subscription timer;
  core.post([&] {
    timer = core.every(100us, [&, captured] {
      if (calls.size() == 4) timer.cancel();
      calls.add(0);
    });
  });
  ASSERT_TRUE(calls.reaches(5));
  EXPECT_TRUE(eventually([&] { return captured.use_count() == 1; }));
  EXPECT_EQ(calls.size(), 5U);
}

TEST_P(CoreWork, CancelWaitsForTheCallThatIsUnderWay) {
  Latch inside;
  Subscription timer = core.every(1us, [&] {
    inside.wait();
    calls.add(1);
  });
  ASSERT_TRUE(inside.holds());
  std::thread canceller([&] {
    calls.add(0);
    timer.cancel();
    calls.add(2);
  });
  ASSERT_TRUE(calls.reaches(1));
  inside.open();
  canceller.join();
  rig.runtime.reset();
  EXPECT_EQ(calls.all().back(), 2);
}

TEST_P(CoreWork, AWatchedFdIsServedBesideASaturatedQueueUntilCancelled) {
  const Queue hot =
      rig.queue({.on_completions = [&](Batch batch) { rig.inject(batch.queue(), 0); }});
  rig.inject(hot, 0);
  const detail::OwnedFd fd(eventfd(0, EFD_NONBLOCK), "eventfd");
  const auto read_it = [&](std::uint32_t events) {
    eventfd_t value = 0;
    EXPECT_EQ(events, EPOLLIN);
    if (eventfd_read(fd.get(), &value) == 0) calls.add(static_cast<int>(value));
  };
  Subscription watch = core.watch(fd.get(), EPOLLIN, read_it);
  EXPECT_EQ(error_from([&] { core.watch(fd.get(), EPOLLIN, read_it).detach(); }).code(),
            std::errc::file_exists);

  eventfd_write(fd.get(), 7);
  ASSERT_TRUE(calls.reaches(1));
  watch.cancel();
  eventfd_write(fd.get(), 8);
  core.after(1ms, [&] { calls.add(0); }).detach();

  ASSERT_TRUE(calls.reaches(2));
  EXPECT_EQ(calls.all(), (std::vector{7, 0}));
  EXPECT_EQ(error_from([&] { core.watch(-1, EPOLLIN, read_it).detach(); }).code(),
            std::errc::bad_file_descriptor);
}

TEST_P(CoreWork, HooksRunOnThePinnedThreadAndStartAndExitOnceEach) {
  Journal<std::string> order;
  const auto note = [&](const Core& hooked, const std::string& what) {
    EXPECT_EQ(this_core(), hooked.index());
    EXPECT_EQ(static_cast<unsigned>(sched_getcpu()), hooked.cpu());
    if (order.size() == 0 || what != "turn" || order.all().back() != what) order.add(what);
  };
  rig.runtime.reset();
  Rig hooked({.wait = GetParam(),
              .runtime = {.on_start = [&](const Core& one) { note(one, "start"); },
                          .on_turn =
                              [&](const Core& one) {
                                note(one, "turn");
                                return false;
                              },
                          .on_exit = [&](const Core& one) { note(one, "exit"); }}});
  EXPECT_GE(order.size(), 1U);
  hooked.runtime.reset();
  EXPECT_EQ(order.all(), (std::vector<std::string>{"start", "turn", "exit"}));
}

TEST(Hooks, TheTurnHookFollowsEveryCallbackBeforeAnySleepAndCanKeepTheCoreAwake) {
  unsigned pending = 0;
  std::atomic<unsigned> rung = 0;
  std::atomic<unsigned> extra_turns = 0;
  const auto ring = [&](const Core&) {
    rung += std::exchange(pending, 0);
    return extra_turns != 0 && --extra_turns != 0;
  };
  const Rig rig({.wait = WaitMode::event, .soft = SoftOptions{}, .runtime = {.on_turn = ring}});
  const Core& core = rig.runtime->cores()[0];
  const detail::OwnedFd fd(eventfd(0, 0), "eventfd");
  const Queue queue = rig.queue({.on_completions = [&](Batch) { ++pending; }});
  const Subscription watch =
      core.watch(fd.get(), EPOLLIN | EPOLLET, [&](std::uint32_t) { ++pending; });
  const std::vector<std::function<void()>> causes = {
      [&] { rig.inject(queue, 0); }, [&] { core.post([&] { ++pending; }); },
      [&] { core.after(1ms, [&] { ++pending; }).detach(); }, [&] { eventfd_write(fd.get(), 1); }};
  for (unsigned count = 0; count < causes.size(); ++count) {
    ASSERT_TRUE(rig.falls_asleep());
    causes[count]();
    ASSERT_TRUE(eventually([&] { return rung == count + 1; }));
  }

  core.post([&] { extra_turns = 10'000; });
  core.post([&] { ++pending; });
  EXPECT_TRUE(eventually([&] { return rung == 5 && extra_turns == 0; }));
}

TEST(Hooks, WhatOnStartThrowsLeavesTheConstructorAfterAnOrderlyStop) {
  const testing::SoftDevice soft;
  std::vector<Queue> queues;
  Journal<unsigned> exits;
  const auto start = [&] {
    Runtime runtime(config_for({.cores = 3}),
                    {.on_start =
                         [&](const Core& core) {
                           queues.push_back(runtime.create_queue(runtime.attach(soft.context()),
                                                                 {.core = core.index()}));
                           if (core.index() == 1) throw std::runtime_error("no memory region");
                         },
                     .on_exit = [&](const Core& core) { exits.add(core.index()); }});
  };
  EXPECT_THROW(start(), std::runtime_error);
  EXPECT_EQ(queues.size(), 2U);
  EXPECT_EQ(exits.all(), std::vector{0U});
  EXPECT_EQ(soft.counts().open_cqs, 0U);
}

RigOptions host_driven(unsigned cores = 1, WaitMode wait = WaitMode::adaptive) {
  return {.cores = 0, .wait = wait, .runtime = {.host_cores = cores}};
}

bool readable(const Core& core, std::chrono::milliseconds timeout = {}) {
  pollfd ready{core.fd(), POLLIN, 0};
  return poll(&ready, 1, static_cast<int>(timeout.count())) == 1;
}

bool goes_quiet(const Core& core) {
  return eventually([&] {
    core.poll();
    return !readable(core);
  });
}

TEST(HostLoop, TheFdStaysReadableUntilAllIsDeliveredAndThenGoesQuiet) {
  for (const WaitMode wait : {WaitMode::adaptive, WaitMode::event}) {
    Sequence sequence;
    RigOptions options = host_driven(1, wait);
    options.soft = SoftOptions{};
    const Rig rig(options);
    const Core& core = rig.runtime->cores()[0];
    const Queue queue = rig.queue({.on_completions = sequence.handler()});
    ASSERT_TRUE(goes_quiet(core));

    rig.inject(queue, 0, 100);
    while (sequence.count() < 100) {
      ASSERT_TRUE(readable(core)) << sequence.count();
      EXPECT_LE(core.poll(8), 8U);
    }
    EXPECT_TRUE(goes_quiet(core));
    EXPECT_TRUE(sequence.reaches(100));
  }
}

TEST(HostLoop, PollWithATimeoutSleepsUntilThereIsWorkOrTheTimeHasPassed) {
  const Rig rig(host_driven());
  const Core& core = rig.runtime->cores()[0];
  ASSERT_TRUE(goes_quiet(core));
  const auto start = steady_clock::now();
  core.poll(8, 5ms);
  EXPECT_GE(steady_clock::now() - start, 5ms);

  bool ran = false;
  std::thread poster([&] { core.post([&] { ran = true; }); });
  core.poll(8, 1h);
  poster.join();
  EXPECT_TRUE(ran);
}

TEST(HostLoop, ASmallBudgetGoesRoundAllQueues) {
  std::array<Sequence, 4> sequences;
  RigOptions options = host_driven();
  options.soft = SoftOptions{};
  const Rig rig(options);
  const Core& core = rig.runtime->cores()[0];
  std::vector<Queue> queues;
  for (Sequence& sequence : sequences) {
    rig.inject(queues.emplace_back(rig.queue({.on_completions = sequence.handler()})), 0, 50);
  }
  for (unsigned taken = 0; taken < 24;) taken += core.poll(2);
  for (const Sequence& sequence : sequences) EXPECT_EQ(sequence.count(), 6U);
}

TEST(HostLoop, LibeventDrivesTwoCoresWithNoThreadOfCqrts) {
  std::array<Sequence, 2> sequences;
  unsigned others = 0;
  const Rig rig(host_driven(2));
  std::vector<Core> cores(rig.runtime->cores().begin(), rig.runtime->cores().end());
  ASSERT_EQ(cores.size(), 2U);
  const std::unique_ptr<event_base, void (*)(event_base*)> base(event_base_new(), event_base_free);
  std::vector<std::unique_ptr<event, void (*)(event*)>> events;
  std::vector<Queue> queues;
  for (Core& core : cores) {
    const auto turn = [](evutil_socket_t, short, void* one) { static_cast<Core*>(one)->poll(8); };
    events.emplace_back(event_new(base.get(), core.fd(), EV_READ | EV_PERSIST, turn, &core),
                        event_free);
    event_add(events.back().get(), nullptr);
    queues.push_back(
        rig.queue({.on_completions = [&, host = std::this_thread::get_id()](Batch batch) {
          EXPECT_EQ(std::this_thread::get_id(), host);
          sequences.at(this_core().value()).take(batch);
        }}));
    core.after(5ms, [&] { ++others; }).detach();
  }
  std::array<Link, 2> links = {Link(queues[0].cq()), Link(queues[1].cq())};

  std::thread producer([&] {
    for (unsigned id = 0; id < 200; ++id) {
      for (Link& link : links) link.write(id);
      EXPECT_TRUE(id % 20 != 0 || rig.falls_asleep());
    }
    cores[1].post([&] { ++others; });
  });
  while (sequences[0].count() + sequences[1].count() < 400 || others < 3) {
    event_base_loop(base.get(), EVLOOP_ONCE);
  }
  producer.join();
  EXPECT_TRUE(sequences[0].reaches(200));
  EXPECT_TRUE(sequences[1].reaches(200));
}

TEST(HostLoop, ThreadsMayTakeTurnsAndNeverOverlap) {
  unsigned unguarded = 0;
  Sequence sequence;
  RigOptions options = host_driven();
  options.soft = SoftOptions{};
  const Rig rig(options);
  const Core& core = rig.runtime->cores()[0];
  const Queue queue = rig.queue({.depth = 5000, .on_completions = [&](Batch batch) {
                                   ++unguarded;
                                   EXPECT_EQ(core.poll(), 0U);
                                   sequence.take(batch);
                                 }});
  rig.inject(queue, 0, 5000);
  std::vector<std::thread> threads;
  while (threads.size() < 3) {
    threads.emplace_back([&] {
      while (sequence.count() < 5000) {
        if (core.poll(1) == 0) std::this_thread::yield();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_TRUE(sequence.reaches(5000));
  EXPECT_EQ(unguarded, 5000U);
}

TEST(HostLoop, ADestructorDoesNotWaitForTheHostAndShutdownDrivesTheCoreItself) {
  Journal<std::error_code> closed;
  Rig rig(host_driven());
  const Core core = rig.runtime->cores()[0];
  std::ignore = rig.queue({.on_closed = closed.recorder()});
  while (closed.size() == 0) core.poll(8, std::chrono::nanoseconds::max());

  const Queue left_open = rig.queue({.on_closed = closed.recorder()});
  const detail::OwnedFd always_ready(eventfd(1, 0), "eventfd");
  core.watch(always_ready.get(), EPOLLIN, [](std::uint32_t) {}).detach();
  rig.runtime.reset();
  EXPECT_EQ(closed.all(), std::vector<std::error_code>(2));
  EXPECT_FALSE(readable(core));
  EXPECT_EQ(core.poll(8, std::chrono::nanoseconds::max()), 0U);
}

TEST(HostLoop, ACoreWithItsOwnThreadSaysSo) {
  const Rig rig;
  const Core& core = rig.runtime->cores()[0];
  EXPECT_TRUE(mentions(error_from([&] { std::ignore = core.fd(); }), "thread of its own"));
  EXPECT_EQ(core.poll(), 0U);
  EXPECT_TRUE(eventually([&] { return rig.logged("`poll` does nothing"); }));
}

TEST(TurnHook, RunsAfterEachCallbackInThePoolThoughTheCoreHadGoneToSleep) {
  for (const Dispatch dispatch : {Dispatch::pool, Dispatch::parallel}) {
    std::atomic<unsigned> queued = 0;
    std::atomic<unsigned> rung = 0;
    const auto ring = [&](const Core&) {
      rung = queued.load();
      return false;
    };
    const Rig rig({.workers = 1, .soft = testing::SoftOptions{}, .runtime = {.on_turn = ring}});
    std::array<Latch, 2> running;
    const auto reply = [&] {
      running.at(queued).wait();
      ++queued;
    };
    const Queue queue =
        rig.queue({.dispatch = dispatch, .on_completions = [&](Batch) { reply(); }});
    for (unsigned round = 0; round < 2; ++round) {
      if (round == 0) rig.inject(queue, 0);
      if (round == 1) queue.post(reply);
      ASSERT_TRUE(running.at(round).holds() && rig.falls_asleep());
      running.at(round).open();
      EXPECT_TRUE(eventually([&] { return rung == round + 1; }));
    }
  }
}

TEST(HostCoreThreads, ANewOneIsNotTakenForOneThatPolledAndHasEnded) {
  const Rig rig({.cores = 0, .runtime = {.host_cores = 1}});
  const Queue queue = rig.queue({});
  const auto wait_briefly = [&] {
    ibv_wc entry{};
    return queue.wait({&entry, 1}, 1ns).error;
  };
  std::thread([&] {
    rig.runtime->cores()[0].poll();
    EXPECT_EQ(wait_briefly(), std::errc::resource_deadlock_would_occur);
  }).join();
  std::thread([&] { EXPECT_EQ(wait_briefly(), std::errc::timed_out); }).join();
}

}  // namespace
}  // namespace cqrt::test

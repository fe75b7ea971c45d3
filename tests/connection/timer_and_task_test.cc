// Timers, tasks, receives that are awaited later, and callbacks that cannot be copied.

#include <gtest/gtest.h>

#include <cerrno>
#include <random>
#include <set>
#include <stdexcept>
#include <thread>

#include "runtime/queue/timer_heap.h"
#include "tests/connection/site.h"
#include "tests/support/allocations.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

TEST(TimerHeapTest, ItAgreesWithASetUnderRandomAddsAndRemovals) {
  std::mt19937 random(1);  // NOLINT(cert-*): the same every time.
  std::vector<detail::TimerNode> nodes(200);
  std::multiset<Clock::time_point> model;
  detail::TimerHeap heap;
  for (unsigned step = 0; step < 20'000; ++step) {
    detail::TimerNode& node =
        step % 5 == 0 && heap.first() != nullptr ? *heap.first() : nodes[random() % nodes.size()];
    const Clock::time_point due = node.due;
    if (heap.remove(node)) {
      model.erase(model.find(due));
    } else {
      heap.add(node, *model.insert(Clock::time_point(1ns * (random() % 500))));
    }
    ASSERT_EQ(heap.first_due(), model.empty() ? Clock::time_point::max() : *model.begin());
  }
}

TEST(TimerTest, TimersFireInOrderAndNoSoonerOnTheHandlersThread) {
  for (const unsigned workers : {0, 1}) {
    const Rig rig({.workers = workers, .soft = testing::SoftOptions{}});
    Journal<std::thread::id> threads;
    Journal<int> order;
    const Queue queue =
        rig.queue({.on_completions = [&](Batch) { threads.add(std::this_thread::get_id()); }});
    rig.inject(queue, 0);
    const Clock::time_point start = Clock::now();
    Timer never(queue, [&] { order.add(0); });
    Timer first(queue, [&] { order.add(1); });
    Timer second(queue, [&] {
      EXPECT_GE(Clock::now() - start, 3ms);
      threads.add(std::this_thread::get_id());
      order.add(2);
    });
    ASSERT_FALSE(never.start(std::chrono::nanoseconds::max()));
    ASSERT_FALSE(second.start(1h));
    ASSERT_FALSE(first.start(1ms));
    ASSERT_FALSE(second.start(3ms));

    ASSERT_TRUE(order.reaches(2));
    ASSERT_TRUE(threads.reaches(2));
    EXPECT_EQ(order.all(), (std::vector{1, 2}));
    EXPECT_EQ(threads.at(0), threads.at(1));
    EXPECT_FALSE(second.cancel());
    EXPECT_TRUE(never.cancel());
    EXPECT_TRUE(rig.falls_asleep());
  }
}

TEST(TimerTest, OneThatIsCancelledDoesNotFireThoughItWasDue) {
  const Rig rig({.workers = 1});
  const Queue queue = rig.queue({});
  Journal<int> fired;
  Timer cancelled(queue, [&] { fired.add(1); });
  Timer kept(queue, [&] { fired.add(2); });
  Latch hold;
  queue.post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  cancelled.start({});
  kept.start({});
  EXPECT_TRUE(cancelled.cancel());
  hold.open();
  ASSERT_TRUE(fired.reaches(1));
  EXPECT_EQ(fired.all(), std::vector{2});
}

TEST(TimerTest, ACancelThatWaitsForTheCallbackSaysWhetherItStoppedTheRestart) {
  const Rig rig;
  const Queue queue = rig.queue({});
  for (unsigned round = 0; round < 20; ++round) {
    std::atomic<unsigned> calls = 0;
    Timer timer(queue, [&] {
      timer.start(std::chrono::hours(1));
      if (++calls > 1) return static_cast<void>(timer.cancel());
      calls.notify_one();
      // Only makes it likely that the cancel comes now. The answer must be right at any time.
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      timer.start({});
    });
    timer.start({});
    calls.wait(0);
    const bool stopped_the_restart = timer.cancel();
    EXPECT_EQ(calls, stopped_the_restart ? 1U : 2U);
  }
}

TEST(TimerTest, OneInThePlaceOfADestroyedOneDoesNotWaitForThatOnesCallback) {
  const Rig rig;
  const Queue queue = rig.queue({});
  Latch hold;
  std::optional<Timer> slot;
  slot.emplace(queue, [&] {
    Latch& held = hold;  // The captures go with the timer.
    slot.reset();
    held.wait();
  });
  slot->start({});
  ASSERT_TRUE(hold.holds());

  slot.emplace(queue, [] {}).start(std::chrono::hours(1));
  EXPECT_TRUE(slot->cancel());
}

TEST(TimerTest, ItsDestructorWaitsForACallbackOnAnotherThreadAndUndoesItsRestart) {
  const Rig rig;
  const Queue queue = rig.queue({});
  std::atomic<unsigned> begun = 0;
  std::atomic<unsigned> ended = 0;
  for (unsigned round = 0; round < 50; ++round) {
    const unsigned before = begun;
    {
      Timer timer(queue, [&] {
        ++begun;
        std::this_thread::yield();
        timer.start({});
        ++ended;
      });
      timer.start({});
      while (begun == before) std::this_thread::yield();
    }
    ASSERT_EQ(begun, ended);
  }
}

TEST(TimerTest, ItsCallbackMayDestroyItOrThrow) {
  const Rig rig;
  Journal<Error> errors;
  const Queue queue = rig.queue({.on_error = errors.recorder()});
  std::unique_ptr<Timer> suicidal;
  Timer thrower(queue, [] { throw std::runtime_error("thrown by a test"); });
  suicidal = std::make_unique<Timer>(queue, [&] {
    thrower.start({});
    suicidal.reset();
  });
  queue.post([&] { suicidal->start({}); });
  ASSERT_TRUE(errors.reaches(1));
  EXPECT_TRUE(mentions(errors.at(0), "Timer"));
}

TEST(TimerTest, StartingAndFiringAllocateNothingOnAnyThread) {
  const Rig rig({.workers = 1});
  const Queue queue = rig.queue({});
  std::atomic<unsigned> fired = 0;
  Timer warm(queue, [&] { ++fired; });
  warm.start({});
  ASSERT_TRUE(eventually([&] { return fired == 1; }));

  const std::uint64_t before = allocations_of_this_thread();
  for (unsigned count = 2; count < 50; ++count) {
    Timer timer(queue, [&] { ++fired; });
    timer.start(10us);
    while (fired < count) std::this_thread::yield();
  }
  EXPECT_EQ(allocations_of_this_thread(), before);

  std::array<std::uint64_t, 2> seen{};
  std::atomic<unsigned> looks = 0;
  const auto look = [&] {
    const unsigned index = looks;
    rig.runtime->cores()[0].post([&, index] {
      seen[index] = allocations_of_this_thread();
      ++looks;
    });
    ASSERT_TRUE(eventually([&] { return looks > index; }));
  };
  look();
  for (unsigned count = 50; count < 100; ++count) {
    warm.start(10us);
    while (fired < count) std::this_thread::yield();
  }
  look();
  EXPECT_EQ(seen[0], seen[1]);
}

TEST(TimerTest, ItHoldsUpNoCloseAndOutlivesTheRuntime) {
  Rig rig;
  Queue queue = rig.queue({});
  Timer timer(queue, [] { ADD_FAILURE(); });
  ASSERT_FALSE(timer.start(1h));
  queue = {};
  rig.runtime.reset();
  EXPECT_EQ(timer.start({}), std::errc::operation_canceled);
  EXPECT_TRUE(mentions(error_from([] { const Timer empty(QueueRef(), [] {}); }), "queue"));
}

TEST(MoveOnlyTest, PostsFencesAndTimersTakeCallbacksThatCannotBeCopied) {
  const Rig rig({.workers = 1});
  const Queue queue = rig.queue({.on_completions = [](Batch) {}});
  const Core& core = rig.runtime->cores()[0];
  std::atomic<unsigned> seen = 0;
  const auto callback = [&](unsigned bit) {
    // A lambda that holds this claims to be copyable, and is not.
    std::vector<std::unique_ptr<unsigned>> values;
    values.push_back(std::make_unique<unsigned>(1U << bit));
    return [&seen, values = std::move(values)] { seen |= *values[0]; };
  };
  EXPECT_FALSE(queue.post(callback(0)));
  EXPECT_FALSE(queue.fence(callback(1)));
  EXPECT_FALSE(core.post(callback(2)));
  const Subscription once = core.after({}, callback(3));
  const Subscription often = core.every(1ms, callback(4));
  Timer timer(queue, callback(5));
  timer.start({});
  EXPECT_FALSE(queue.post([&seen, lease = Lease(), message = Message()] { seen |= 1U << 6U; }));
  EXPECT_TRUE(eventually([&] { return seen == 127; }));

  EXPECT_EQ(queue.post(nullptr), std::errc::invalid_argument);
  EXPECT_EQ(queue.post({}), std::errc::invalid_argument);
  EXPECT_EQ(queue.post(std::function<int()>()), std::errc::invalid_argument);
}

Task<std::unique_ptr<int>> boxed(int value) { co_return std::make_unique<int>(value); }

Task<> fail() {
  throw std::runtime_error("thrown by a test");
  co_return;
}

Task<> add_up(int count, long& sum, std::string& caught) {
  for (int value = 1; value <= count; ++value) sum += *co_await boxed(value);
  try {
    co_await fail();
  } catch (const std::exception& error) {
    caught = error.what();
  }
}

TEST(TaskTest, ItStartsWhenSpawnedAndPassesOnValuesAndExceptionsWithoutFillingTheStack) {
  long sum = 0;
  std::string caught;
  Task<> task = add_up(200'000, sum, caught);
  EXPECT_EQ(sum, 0);
  spawn(std::move(task));
  EXPECT_EQ(sum, 200'000L * 200'001 / 2);
  EXPECT_EQ(caught, "thrown by a test");
}

Task<ibv_wc> call(const Site& site, Endpoint server, std::chrono::nanoseconds limit) {
  PendingReceive reply = start_receive(server, site.word(1));
  const ibv_wc sent = co_await send(server, site.word(0)).within(limit);
  if (sent.status != IBV_WC_SUCCESS) co_return sent;
  co_return co_await reply.within(limit);
}

Task<> call_often(Site& site, Endpoint server, unsigned count,
                  std::chrono::nanoseconds limit = 1h) {
  for (; count != 0; --count) site.results.add(co_await call(site, server, limit));
}

Task<> answer(const Site& site, Endpoint client) {
  for (PendingReceive request = start_receive(client, site.word(2));;) {
    const ibv_wc received = co_await request;
    if (received.status != IBV_WC_SUCCESS) break;
    request = start_receive(client, site.word(2));
    co_await send(client, site.word(3));
  }
}

TEST(TaskTest, ACallPostsItsReceiveBeforeItsRequestAndAwaitsItAfterwards) {
  Site site({.workers = 1});
  const auto [near, far] = site.connect({.receives = 1}, {.receives = 1});
  site.words[3] = 5;
  spawn(answer(site, far));
  ASSERT_FALSE(spawn(near.queue(), call_often(site, near, 100)));
  EXPECT_EQ(site.statuses(100), Statuses(100, IBV_WC_SUCCESS));
  EXPECT_EQ(site.words[1], 5);
}

TEST(TaskTest, ACallWhoseSendFailsMayReturnWithoutAwaitingItsReply) {
  Site site;
  const Endpoint near = site.connect().near;  // The peer posts no receive.
  spawn(call_often(site, near, 2, 1ms));
  EXPECT_EQ(site.statuses(2), (Statuses{IBV_WC_RESP_TIMEOUT_ERR, IBV_WC_WR_FLUSH_ERR}));
  EXPECT_EQ(site.results.at(1).vendor_err, ECANCELED);
}

Task<> await_late(Site& site, PendingReceive pending) { site.results.add(co_await pending); }

TEST(TaskTest, AStartedReceiveMayGetItsDeadlineLater) {
  Site site;
  spawn(await_late(site, start_receive(site.connect().near, site.word(0)).within(1ms)));
  EXPECT_EQ(site.statuses(1), Statuses{IBV_WC_RESP_TIMEOUT_ERR});
}

TEST(TaskTest, DroppingAStartedReceiveClosesItsEndpoint) {
  Site site;
  std::ignore = start_receive(site.connect().near, site.word(0));
  EXPECT_TRUE(eventually([&] { return site.closed == 1; }));
}

Task<> exchange_often(Site& site, Connection connection, Journal<std::uint64_t>& allocated) {
  std::uint64_t before = 0;
  for (unsigned count = 0; count < 100; ++count) {
    if (count == 1) before = allocations_of_this_thread();
    const PendingReceive pending = start_receive(connection.far, site.word(1));
    co_await send(connection.near, site.word(0));
    co_await pending;
  }
  allocated.add(allocations_of_this_thread() - before);
}

TEST(TaskTest, AfterItsFirstAThreadsStartedReceivesAllocateNothing) {
  Journal<std::uint64_t> allocated;
  Site site(like(""));
  const Connection connection = site.connect();
  spawn(connection.near.queue(), exchange_often(site, connection, allocated));
  ASSERT_TRUE(allocated.reaches(1));
  EXPECT_EQ(allocated.at(0), 0);
}

Task<> write_and_fail(const Site& site, Endpoint near) {
  co_await write(near, site.word(0), {site.word(1).addr, site.region->rkey});
  co_await fail();
}

TEST(TaskTest, WhatASpawnedTaskThrowsGoesToTheQueueThatResumedIt) {
  Site site;
  const Endpoint near = site.connect().near;
  spawn(near.queue(), write_and_fail(site, near));
  ASSERT_TRUE(site.errors.reaches(1));
  EXPECT_EQ(site.errors.at(0), EINTR);

  ::testing::internal::CaptureStderr();
  spawn(fail());
  EXPECT_NE(::testing::internal::GetCapturedStderr().find("thrown by a test"), std::string::npos);
}

}  // namespace
}  // namespace cqrt::test

// Queues with no handler, which threads wait on.

#include <gtest/gtest.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <deque>
#include <thread>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftOptions;

/// A thread that waits once on a queue.
class Waiter {
 public:
  explicit Waiter(const QueueRef& queue, std::chrono::nanoseconds timeout = 100s)
      : thread_([this, queue, timeout] {
          id_ = gettid();
          result_ = queue.wait({&entry_, 1}, timeout);
          done_ = true;
        }) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() { thread_.join(); }

  [[nodiscard]] std::string switches() const { return switches_while_asleep(std::to_string(id_)); }
  [[nodiscard]] bool done() const { return done_; }
  [[nodiscard]] WaitResult result() const {
    return eventually([this] { return done(); }) ? result_ : WaitResult{};
  }
  [[nodiscard]] std::uint64_t wr_id() const { return entry_.wr_id; }
  void interrupt() { pthread_kill(thread_.native_handle(), SIGUSR1); }

 private:
  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> done_ = false;
  ibv_wc entry_{};
  WaitResult result_;
  std::thread thread_;
};

std::vector<std::string> switches_of(const std::deque<Waiter>& waiters) {
  std::vector<std::string> all;
  all.reserve(waiters.size());
  for (const Waiter& waiter : waiters) all.push_back(waiter.switches());
  return all;
}

/// Their switch counts, once all are asleep and stay so.
std::vector<std::string> settle(const std::deque<Waiter>& waiters) {
  std::vector<std::string> last;
  EXPECT_TRUE(eventually([&] {
    return std::exchange(last, switches_of(waiters)) == last && std::ranges::count(last, "") == 0;
  }));
  return last;
}

std::size_t woken_since(const std::vector<std::string>& before, const std::deque<Waiter>& waiters) {
  const std::vector<std::string> now = switches_of(waiters);
  std::size_t woken = 0;
  for (std::size_t index = 0; index < now.size(); ++index) {
    woken += now[index] != before[index] ? 1 : 0;
  }
  return woken;
}

TEST(Waiting, OneCompletionWakesExactlyOneOfAThousandThreadsOnAThousandQueues) {
  if (device_under_test() != "soft") GTEST_SKIP() << "it makes no call on the device under test";
  const Rig rig;
  const unsigned fds = open_fds();
  std::deque<Queue> queues;
  std::deque<Waiter> waiters;
  while (queues.size() < 1000) waiters.emplace_back(queues.emplace_back(rig.queue({.depth = 4})));
  const std::vector<std::string> before = settle(waiters);
  EXPECT_EQ(open_fds(), fds + 1);

  rig.inject(queues[617], 42);

  EXPECT_EQ(waiters[617].result().count, 1U);
  EXPECT_EQ(waiters[617].wr_id(), 42U);
  ASSERT_TRUE(rig.falls_asleep());
  EXPECT_EQ(woken_since(before, waiters), 1U);
  for (const Queue& queue : queues) queue.close();
}

TEST(Waiting, OneCompletionWakesOneOfAQueuesWaitersAndCloseWakesTheRest) {
  const Rig rig;
  const Queue queue = rig.queue({});
  Link link(queue.cq());
  std::deque<Waiter> waiters;
  while (waiters.size() < 8) waiters.emplace_back(queue);
  const std::vector<std::string> before = settle(waiters);

  ASSERT_EQ(link.write(0), 0);
  ASSERT_TRUE(eventually([&] { return std::ranges::any_of(waiters, &Waiter::done); }));
  ASSERT_TRUE(rig.falls_asleep());
  EXPECT_EQ(woken_since(before, waiters), 1U);

  link.destroy_qp();
  queue.close();
  EXPECT_EQ(std::ranges::count_if(waiters,
                                  [](const Waiter& waiter) {
                                    return waiter.result().error == std::errc::operation_canceled;
                                  }),
            7);
}

TEST(Waiting, WhatDoesNotFitOneWaiterGoesToTheNext) {
  const Rig rig({.soft = SoftOptions{}});
  const Queue queue = rig.queue({});
  std::deque<Waiter> waiters;
  while (waiters.size() < 8) waiters.emplace_back(queue);
  settle(waiters);
  rig.runtime->cores()[0].post([&] { rig.inject(queue, 0, 8); });  // So that it is one batch.

  unsigned ids = 0;
  for (const Waiter& waiter : waiters) {
    EXPECT_EQ(waiter.result().count, 1U);
    ids |= 1U << waiter.wr_id();
  }
  EXPECT_EQ(ids, 0xffU);
}

TEST(Waiting, GetsABacklogExactlyOnceAndInOrderEvenAfterTheRuntimeIsGone) {
  Rig rig({.soft = SoftOptions{}});
  const Queue queue = rig.queue({.depth = 5000});
  rig.inject(queue, 0, 5000);
  ASSERT_TRUE(eventually([&] { return queue.stats().stalled; }));

  Sequence sequence;
  std::array<ibv_wc, 50> entries{};
  WaitResult result;
  while (!result.error) {
    result = queue.wait(entries, 1min);
    for (const ibv_wc& entry : std::span(entries).first(result.count)) sequence.take(entry);
    if (sequence.count() > 2500) rig.runtime.reset();
  }
  EXPECT_EQ(result.error, std::errc::operation_canceled);
  EXPECT_TRUE(sequence.reaches(5000));
}

TEST(Waiting, KeepsItsDeadlineAcrossSpuriousWakeUps) {
  struct sigaction action {};
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  const Rig rig;
  const Queue queue = rig.queue({});
  const auto start = std::chrono::steady_clock::now();

  Waiter waiter(queue, 50ms);
  // A timeout that began again at each wake-up would never end.
  ASSERT_TRUE(eventually([&] {
    waiter.interrupt();
    return waiter.done();
  }));

  EXPECT_EQ(waiter.result().error, std::errc::timed_out);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 50ms);
}

TEST(Waiting, IsRefusedWhereItWouldDeadlockOrMakesNoSense) {
  const Rig rig({.workers = 1, .soft = SoftOptions{}, .runtime = {.host_cores = 1}});
  const Queue queue = rig.queue({});
  Journal<std::error_code> errors;
  ibv_wc entry{};
  const std::span out(&entry, 1);

  rig.runtime->cores()[0].post([&] {
    errors.add(queue.wait(out).error);
    errors.add(queue.wait(out, 0s).error);
  });
  ASSERT_TRUE(errors.reaches(2));
  EXPECT_EQ(errors.at(0), std::errc::resource_deadlock_would_occur);
  EXPECT_EQ(errors.at(1), std::errc::timed_out);

  const Queue on_host = rig.queue({.group = "host"});
  rig.runtime->cores()[1].poll();
  EXPECT_EQ(on_host.wait(out).error, std::errc::resource_deadlock_would_occur);

  const Queue handled = rig.queue({.on_completions = [](Batch) {}});
  EXPECT_EQ(handled.wait(out).error, std::errc::invalid_argument);
  EXPECT_EQ(queue.wait({}).error, std::errc::invalid_argument);

  handled.post([&] { errors.add(queue.wait(out).error); });  // A worker may wait.
  rig.inject(queue, 0);
  ASSERT_TRUE(errors.reaches(3));
  EXPECT_FALSE(errors.at(2));
}

TEST(Waiting, EndsWithTheQueuesFaultAfterWhatHadArrived) {
  const Rig rig({.soft = SoftOptions{}});
  const Queue overrun = rig.queue({});
  const Queue dead = rig.queue({});
  const Waiter waiter(dead);

  rig.inject(overrun, 0);
  rig.soft->overrun(overrun.cq());
  EXPECT_EQ(Waiter(overrun).result().count, 1U);
  EXPECT_EQ(Waiter(overrun).result().error, std::errc::value_too_large);

  rig.soft->kill();
  EXPECT_EQ(waiter.result().error, std::errc::no_such_device);
}

TEST(Waiting, AFailedPollDoesNotPutTheCloseAheadOfWhatHadArrived) {
  const Rig rig({.soft = SoftOptions{}, .runtime = {.host_cores = 1}});
  const Core core = rig.runtime->cores()[1];
  const Queue queue = rig.queue({.group = "host"});
  rig.inject(queue, 7);
  const auto fail_one_turn = [&] {
    rig.soft->fail_call(1, EIO, "ibv_poll_cq");
    EXPECT_EQ(core.poll(), 0U);
  };
  fail_one_turn();
  queue.close();
  fail_one_turn();

  ibv_wc entry{};
  WaitResult result;
  const auto ends = [&] {
    result = queue.wait({&entry, 1}, std::chrono::seconds(0));
    core.poll();
    return result.count != 0 || result.error == std::errc::operation_canceled;
  };
  ASSERT_TRUE(eventually(ends));
  EXPECT_EQ(result.count, 1U);
  EXPECT_EQ(entry.wr_id, 7U);
  ASSERT_TRUE(eventually(ends));
  EXPECT_EQ(result.error, std::errc::operation_canceled);
}

TEST(Waiting, ACloseBehindARetirementWakesAWaiterThatHoldsTheOnlyWorker) {
  const Rig rig({.workers = 1, .soft = SoftOptions{}});
  Journal<std::string> order;
  const Queue queue = rig.queue({});
  const Queue reader = rig.queue({.may_block = true});
  Link link(queue.cq());
  ASSERT_EQ(link.receive(0), 0);
  reader.post([&] {
    order.add("waiting");
    for (ibv_wc entry{}; !queue.wait({&entry, 1}).error;) order.add("flushed");
  });
  ASSERT_TRUE(order.reaches(1));

  queue.retire(link.qp(), [&](std::error_code error) { order.add(error ? "failed" : "retired"); });
  queue.close();

  ASSERT_TRUE(order.reaches(3));
  EXPECT_EQ(order.all(), (std::vector<std::string>{"waiting", "flushed", "retired"}));
}

TEST(Waiting, AFenceAfterTheWaitersWereToldOfTheCloseDoesNotWaitForThem) {
  const Rig rig({.workers = 1, .soft = SoftOptions{}});
  Journal<std::error_code> closed;
  const Queue queue = rig.queue({.on_closed = closed.recorder()});
  Link link(queue.cq());
  Latch callback;
  queue.retire(link.qp(), [&](std::error_code) {
    callback.wait();
    link.destroy_qp();
    EXPECT_FALSE(queue.fence([] {}));
  });
  queue.close();
  ASSERT_EQ(Waiter(queue).result().error, std::errc::operation_canceled);

  rig.inject(queue, 0);
  callback.open();

  EXPECT_TRUE(closed.reaches(1));
}

TEST(Waiting, AFenceThatNobodyWaitsOutHoldsUpNeitherTheDestructorNorShutdown) {
  Rig rig({.soft = SoftOptions{}});
  std::atomic<unsigned> fenced = 0;
  std::array<Queue, 2> queues = {rig.queue({.depth = 2000}), rig.queue({.depth = 2000})};
  for (const Queue& queue : queues) {
    rig.inject(queue, 0, 2000);
    queue.fence([&] { ++fenced; });
  }
  ASSERT_TRUE(rig.falls_asleep());
  EXPECT_EQ(fenced, 0U);

  queues[0] = {};
  EXPECT_EQ(fenced, 1U);
  rig.runtime.reset();
  EXPECT_EQ(fenced, 2U);
  // The fence's callback may have released their buffers.
  EXPECT_EQ(Waiter(queues[1]).result().error, std::errc::operation_canceled);
}

}  // namespace
}  // namespace cqrt::test

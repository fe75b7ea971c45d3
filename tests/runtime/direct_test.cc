// Direct wait objects, whose waiters poll the CQ and read its events themselves.

#include <gtest/gtest.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <thread>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

RigOptions on_soft(testing::SoftOptions soft = {}) { return {.soft = soft}; }

bool gets_lent(const QueueRef& queue) {
  return eventually([&] { return queue.stats().holder == Holder::waiter; });
}

/// A thread that takes a queue's entries, one at a time, until it gets a lasting error.
class Reader {
 public:
  explicit Reader(const QueueRef& queue) : queue_(queue), thread_([this] { read(); }) {}
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
    queue_.close();
    thread_.join();
  }

  [[nodiscard]] bool sleeps() const {
    return eventually([&] { return !switches_while_asleep(std::to_string(id_)).empty(); });
  }
  [[nodiscard]] int ends_with() const {
    return eventually([&] { return error_ != 0; }) ? +error_ : 0;
  }

  Sequence sequence;

 private:
  void read() {
    id_ = gettid();
    for (ibv_wc entry{}; error_ == 0;) {
      const WaitResult result = queue_.wait({&entry, 1});
      if (result.count != 0) sequence.take(entry);
      if (result.error.value() != EIO) error_ = result.error.value();
    }
  }

  const QueueRef queue_;
  std::atomic<pid_t> id_ = 0;
  std::atomic<int> error_ = 0;
  std::thread thread_;
};

TEST(Direct, TheWaiterGetsCompletionsWhileTheCoreIsBlocked) {
  const Rig rig;
  const Queue queue = rig.queue({.direct = true});
  Reader reader(queue);
  Link link(queue.cq());
  ASSERT_TRUE(gets_lent(queue));
  Latch core;
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());

  for (unsigned id = 0; id < 100; ++id) {
    EXPECT_TRUE(reader.sleeps());
    EXPECT_EQ(link.write(id), 0);
    EXPECT_TRUE(reader.sequence.reaches(id + 1));
  }
  const Stats stats = rig.runtime->stats();
  EXPECT_EQ(stats.queues[0].completions, 100U);
  EXPECT_EQ(stats.cores[0].completions, 100U);
  EXPECT_GT(stats.queues[0].events, 0U);
  core.open();
}

TEST(Direct, IsRefusedForAQueueWithAHandler) {
  const Rig rig;
  const Error error =
      error_from([&] { rig.queue({.on_completions = [](Batch) {}, .direct = true}); });
  EXPECT_EQ(error.code().value(), EINVAL);
  EXPECT_TRUE(mentions(error, "`direct` is for a wait object"));
}

TEST(Direct, TimesOutAndGivesWhatIsThereWithNoTimeToWait) {
  const Rig rig;
  const Queue queue = rig.queue({.direct = true});
  Link link(queue.cq());
  ASSERT_TRUE(gets_lent(queue));
  std::array<ibv_wc, 4> entries{};
  EXPECT_EQ(queue.wait(entries, 0s).error.value(), ETIMEDOUT);
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(queue.wait(entries, 5ms).error.value(), ETIMEDOUT);
  EXPECT_GE(std::chrono::steady_clock::now() - start, 5ms);

  ASSERT_EQ(link.write(7), 0);
  EXPECT_TRUE(eventually([&] { return queue.wait(entries, 0s).count == 1; }));
  EXPECT_EQ(entries[0].wr_id, 7U);
}

TEST(Direct, EachCostsAboutOneFdAndACloseWakesItsWaiterAndGivesAllBack) {
  const Rig rig;
  const unsigned fds = open_fds();
  {
    std::deque<Queue> queues;
    std::deque<Reader> readers;
    while (queues.size() < 64) {
      readers.emplace_back(queues.emplace_back(rig.queue({.depth = 4, .direct = true})));
      ASSERT_TRUE(gets_lent(queues.back()) && readers.back().sleeps());
    }
    EXPECT_LE(open_fds(), fds + 64 + 2);
    for (std::size_t index = 0; index < queues.size(); ++index) {
      queues[index].close();
      EXPECT_EQ(readers[index].ends_with(), ECANCELED);
    }
  }
  EXPECT_EQ(open_fds(), fds);
  if (rig.soft) {
    EXPECT_EQ(rig.soft->counts().acked_events, rig.soft->counts().events);
  }
}

TEST(Direct, FencesBetweenTheWritesKeepTheOrderAndItIsLentAgain) {
  const Rig rig;
  const Queue queue = rig.queue({.direct = true});
  Reader reader(queue);
  Link link(queue.cq());
  std::atomic<unsigned> fenced = 0;
  for (unsigned id = 0; id < 200; ++id) {
    ASSERT_EQ(link.write(id), 0);
    queue.fence([&] { ++fenced; });
    if (id % 4 == 0) {
      ASSERT_TRUE(eventually([&] { return fenced == id + 1; }));
    }
  }
  EXPECT_TRUE(reader.sequence.reaches(200));
  EXPECT_TRUE(eventually([&] { return fenced == 200; }));
  ASSERT_EQ(link.write(200), 0);
  EXPECT_TRUE(gets_lent(queue));
}

TEST(Direct, WithNobodyWaitingAFenceWaitsForTheEntriesAndACloseKeepsThem) {
  const Rig rig(on_soft());
  const Queue queue = rig.queue({.direct = true});
  ASSERT_TRUE(gets_lent(queue));
  Journal<bool> fenced;
  rig.inject(queue, 0, 3);
  queue.fence([&] { fenced.add(true); });
  ASSERT_TRUE(eventually([&] { return queue.stats().completions == 3; }));
  ASSERT_TRUE(rig.falls_asleep());
  EXPECT_EQ(fenced.size(), 0U);
  rig.inject(queue, 3, 2);
  queue.close();

  const Reader reader(queue);
  EXPECT_EQ(reader.ends_with(), ECANCELED);
  EXPECT_TRUE(reader.sequence.reaches(5));
  EXPECT_TRUE(fenced.reaches(1));
}

TEST(Direct, ARetirementFlushesToTheWaiterAndShowsItNoMarker) {
  const Rig rig;
  const Queue queue = rig.queue({.direct = true});
  Reader reader(queue);
  Link link(queue.cq());
  for (unsigned id = 0; id < 5; ++id) ASSERT_EQ(link.receive(id), 0);
  ASSERT_TRUE(gets_lent(queue) && reader.sleeps());
  Journal<std::error_code> verdicts;
  ASSERT_FALSE(queue.retire(link.qp(), verdicts.recorder()));

  ASSERT_TRUE(verdicts.reaches(1));
  EXPECT_FALSE(verdicts.at(0));
  link.destroy_qp();
  queue.close();
  EXPECT_EQ(reader.ends_with(), ECANCELED);
  EXPECT_EQ(reader.sequence.count(), 5U);
}

TEST(Direct, SeveralWaitersShareTheEntriesAndNoneIsLeftAsleepWithWorkInTheCq) {
  const Rig rig(on_soft());
  const Queue queue = rig.queue({.direct = true});
  for (unsigned round = 0; round < 50; ++round) {
    Journal<std::uint64_t> ids;
    std::deque<std::jthread> waiters;
    while (waiters.size() < 4) {
      waiters.emplace_back([&] {
        ibv_wc entry{};
        if (queue.wait({&entry, 1}, 60s).count == 1) ids.add(entry.wr_id);
      });
    }
    rig.inject(queue, 0, 4);
    waiters.clear();
    std::vector<std::uint64_t> all = ids.all();
    std::ranges::sort(all);
    ASSERT_EQ(all, (std::vector<std::uint64_t>{0, 1, 2, 3}));
  }
}

TEST(Direct, AFaultWakesTheWaiter) {
  for (const int error : {EOVERFLOW, ENODEV}) {
    const Rig rig(on_soft());
    const Queue queue = rig.queue({.direct = true});
    const Reader reader(queue);
    ASSERT_TRUE(gets_lent(queue) && reader.sleeps());
    error == ENODEV ? rig.soft->kill() : rig.soft->overrun(queue.cq());
    EXPECT_EQ(reader.ends_with(), error);
    EXPECT_TRUE(rig.falls_asleep());
  }
}

TEST(Direct, ACallThatFailsForTheWaiterLosesNothing) {
  for (const char* const call : {"ibv_poll_cq", "ibv_req_notify_cq", "ibv_get_cq_event"}) {
    const Rig rig(on_soft());
    const Queue queue = rig.queue({.direct = true});
    const Reader reader(queue);
    ASSERT_TRUE(gets_lent(queue) && reader.sleeps());
    rig.soft->fail_call(1, EIO, call);
    for (unsigned id = 0; id < 10; ++id) {
      rig.inject(queue, id);
      ASSERT_TRUE(reader.sequence.reaches(id + 1)) << call;
      ASSERT_TRUE(reader.sleeps());
    }
    EXPECT_TRUE(gets_lent(queue)) << call;
  }
}

TEST(Direct, OnADeviceWithNoEventsItIsAnOrdinaryWaitObject) {
  const Rig rig(on_soft({.completion_events = false}));
  const Queue queue = rig.queue({.direct = true});
  const Reader reader(queue);
  rig.inject(queue, 0, 3);
  EXPECT_TRUE(reader.sequence.reaches(3));
  EXPECT_EQ(queue.stats().loans, 0U);
  EXPECT_EQ(rig.soft->counts().open_channels, 0U);
}

TEST(Direct, AWaitIsNoCancellationPoint) {
  const Rig rig(on_soft());
  const Queue queue = rig.queue({.direct = true});
  ASSERT_TRUE(gets_lent(queue));
  std::error_code error;
  std::thread([&] {
    pthread_cancel(pthread_self());
    ibv_wc entry{};
    error = queue.wait({&entry, 1}, 10ms).error;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, nullptr);
  }).join();
  EXPECT_EQ(error, std::errc::timed_out);

  const Reader reader(queue);
  rig.inject(queue, 0);
  EXPECT_TRUE(reader.sequence.reaches(1));
}

TEST(Direct, AFailedCreationLeavesNoChannel) {
  const Rig rig(on_soft());
  for (const char* const call : {"ibv_create_comp_channel", "ibv_create_cq"}) {
    rig.soft->fail_call(1, EMFILE, call);
    EXPECT_TRUE(mentions(error_from([&] { rig.queue({.direct = true}); }), call));
    EXPECT_EQ(rig.soft->counts().open_channels, 0U);
  }
}

}  // namespace
}  // namespace cqrt::test

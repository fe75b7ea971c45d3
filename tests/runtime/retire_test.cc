// The guarantee "safe to release", and fences.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <thread>

#include "tests/support/failing_polls.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftOptions;

/// Long enough that only a device that never confirms runs into it.
constexpr auto patient = 50s;

/// Records each retirement's outcome with how many completions had been handled by then.
class Retiring : public ::testing::Test {
 protected:
  struct Outcome {
    std::error_code error;
    std::size_t handled;
    bool operator==(const Outcome&) const = default;
    friend void PrintTo(const Outcome& outcome, std::ostream* out) {
      *out << outcome.error.message() << " after " << outcome.handled;
    }
  };

  std::function<void(Batch)> handler() {
    return [this](Batch batch) {
      for (const ibv_wc& entry : batch) handled.add(entry.wr_id);
    };
  }
  std::function<void(std::error_code)> note() {
    return [this](std::error_code error) { outcomes.add({error, handled.size()}); };
  }
  Outcome retire(const QueueRef& queue, const Link& link,
                 std::chrono::nanoseconds limit = patient) {
    const std::size_t before = outcomes.size();
    EXPECT_EQ(queue.retire(link.qp(), note(), limit), std::error_code());
    return outcomes.reaches(before + 1) ? outcomes.at(before) : Outcome{{}, SIZE_MAX};
  }
  static Outcome safe_after(std::size_t count) { return {{}, count}; }
  static std::error_code code(std::errc error) { return std::make_error_code(error); }

  Journal<std::uint64_t> handled;
  Journal<Outcome> outcomes;
};

class SafeToRelease : public Retiring, public ::testing::WithParamInterface<Dispatch> {
 protected:
  Queue queue(unsigned core = 0, unsigned depth = 256) {
    return rig.queue(
        {.depth = depth, .dispatch = GetParam(), .core = core, .on_completions = handler()});
  }

  Rig rig{{.cores = 2, .workers = 2}};
};

INSTANTIATE_TEST_SUITE_P(Retire, SafeToRelease,
                         ::testing::Values(Dispatch::pool, Dispatch::core, Dispatch::parallel));

TEST_P(SafeToRelease, AfterEverySendAndReceiveWithNoMarkerSeenAndAnyWrIdAllowed) {
  const Queue both = queue();
  Link link(both.cq());
  const std::vector<std::uint64_t> ids = {0, 1, UINT64_MAX,
                                          reinterpret_cast<std::uintptr_t>(link.qp())};
  for (const std::uint64_t id : ids) {
    ASSERT_EQ(link.receive(id), 0);
    ASSERT_EQ(link.send(id), 0);
  }

  EXPECT_EQ(retire(both, link), safe_after(8));
  for (const std::uint64_t id : ids) EXPECT_EQ(std::ranges::count(handled.all(), id), 2);
  EXPECT_EQ(both.stats().completions, 8U);
}

TEST_P(SafeToRelease, WithItsReceivesOnAnotherCoreWhoseHandlerIsSlow) {
  Latch slow;
  const Queue sends = queue(0);
  const Queue receives =
      rig.queue({.dispatch = GetParam(), .core = 1, .on_completions = [&](Batch batch) {
                   slow.wait();
                   handler()(batch);
                 }});
  Link link({.send_cq = sends.cq(), .recv_cq = receives.cq()});
  ASSERT_EQ(link.send(1), 0);
  ASSERT_EQ(link.receive(2), 0);

  ASSERT_FALSE(sends.retire(link.qp(), note(), patient));
  ASSERT_TRUE(slow.holds());
  ASSERT_TRUE(handled.reaches(1));
  slow.open();

  ASSERT_TRUE(outcomes.reaches(1));
  EXPECT_EQ(outcomes.at(0), safe_after(2));
}

TEST_P(SafeToRelease, WithFullWorkQueuesOfUnsignalledSends) {
  const Queue both = queue();
  Link link({.send_cq = both.cq(), .sends = 8, .receives = 8});
  unsigned posted = 0;
  while (link.send(posted, /*signalled=*/false) == 0) ++posted;
  while (link.receive(posted) == 0) ++posted;
  ASSERT_GE(posted, 16U);

  EXPECT_EQ(retire(both, link), safe_after(posted));
}

TEST_P(SafeToRelease, ForManyQpsOnACqWithNoRoomToSpareWhileAnotherGoesOn) {
  constexpr unsigned count = 40;
  const Queue shared = queue(0, count + 1);
  Link survivor(shared.cq());
  std::deque<Link> links;
  while (links.size() < count) {
    links.emplace_back(LinkOptions{.send_cq = shared.cq(), .sends = 4, .receives = 4});
    ASSERT_EQ(links.back().receive(links.size()), 0);
  }
  Latch core;
  rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());

  for (std::uint64_t id = 1; id <= count; ++id) {
    shared.retire(
        links[id - 1].qp(),
        [&, id](std::error_code error) {
          EXPECT_EQ(std::ranges::count(handled.all(), id), 1);
          links[id - 1].destroy_qp();
          note()(error);
        },
        patient);
  }
  core.open();

  ASSERT_TRUE(outcomes.reaches(count));
  for (const Outcome& outcome : outcomes.all()) EXPECT_FALSE(outcome.error);
  ASSERT_EQ(survivor.write(0), 0);
  EXPECT_TRUE(handled.reaches(count + 1));
}

TEST_P(SafeToRelease, BeforeACloseSoThatNothingIsLost) {
  Journal<std::pair<std::error_code, std::size_t>> closed;
  const Queue both = rig.queue({.dispatch = GetParam(),
                                .on_completions = handler(),
                                .on_closed = [&](std::error_code error) {
                                  closed.add({error, outcomes.size()});
                                }});
  Link link(both.cq());
  for (unsigned id = 0; id < 100; ++id) ASSERT_EQ(link.send(id), 0);

  both.retire(
      link.qp(),
      [&](std::error_code error) {
        link.destroy_qp();
        note()(error);
      },
      patient);
  both.close();

  ASSERT_TRUE(closed.reaches(1));
  EXPECT_EQ(outcomes.at(0), safe_after(100));
  EXPECT_EQ(closed.at(0), std::pair(std::error_code(), std::size_t{1}));
}

TEST_F(Retiring, AQpThatIsAlreadyInErrorOrWasNeverConnected) {
  const Rig rig;
  const Queue queue = rig.queue({.on_completions = handler()});

  Link failed(queue.cq());
  ASSERT_EQ(failed.receive(1), 0);
  failed.move_to(IBV_QPS_ERR);
  EXPECT_EQ(retire(queue, failed), safe_after(1));
  EXPECT_EQ(retire(queue, failed), safe_after(1));

  Link fresh({.send_cq = queue.cq(), .connected = false});
  EXPECT_EQ(retire(queue, fresh), safe_after(1));

  fresh.move_to(IBV_QPS_INIT);
  ASSERT_EQ(fresh.receive(2), 0);
  EXPECT_EQ(retire(queue, fresh), safe_after(2));
  EXPECT_EQ(retire(queue, fresh), safe_after(2));

  const Link only_sends({.send_cq = queue.cq(), .receives = 0});
  EXPECT_EQ(retire(queue, only_sends), safe_after(2));
}

TEST_F(Retiring, AQpOnAnSrqIsSafeExactlyIfTheDeviceRaisedItsLastWqeEvent) {
  std::atomic<bool> raised = false;
  const Rig rig({.device = {.on_event = [&](const DeviceEvent& event) {
                   if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED) raised = true;
                 }}});
  const Queue queue = rig.queue({.on_completions = handler()});
  Link link({.send_cq = queue.cq(), .srq = true});
  ASSERT_EQ(link.receive(1), 0);
  ASSERT_EQ(link.send_from_peer(), 0);
  ASSERT_TRUE(handled.reaches(1));
  ASSERT_EQ(link.send(2), 0);

  const Outcome outcome = retire(queue, link, 1s);

  // Soft-RoCE on Linux 6.1 raises none.
  EXPECT_EQ(outcome, (Outcome{raised ? std::error_code() : code(std::errc::timed_out), 2}));
  EXPECT_TRUE(raised || !rig.soft);
}

TEST_F(Retiring, AQpOnAnSrqWhoseEventCameLongBefore) {
  Journal<DeviceEvent> events;
  const Rig rig({.soft = SoftOptions{}, .device = {.on_event = events.recorder()}});
  const Queue queue = rig.queue({.on_completions = handler()});
  Link link({.send_cq = queue.cq(), .srq = true});
  link.move_to(IBV_QPS_ERR);
  ASSERT_TRUE(events.reaches(1));
  EXPECT_EQ(retire(queue, link), safe_after(0));
}

TEST_F(Retiring, AnEarlierQpsEventConfirmsNothing) {
  Journal<DeviceEvent> events;
  const Rig rig(
      {.soft = SoftOptions{.last_wqe_event = false}, .device = {.on_event = events.recorder()}});
  const Queue queue = rig.queue({.on_completions = handler()});
  Link link({.send_cq = queue.cq(), .srq = true});
  rig.soft->raise({.element = {.qp = link.qp()}, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED});
  ASSERT_TRUE(events.reaches(1));
  link.qp()->events_completed = 0;  // As in a new QP at the same address, with the same number.
  link.move_to(IBV_QPS_ERR);
  EXPECT_EQ(retire(queue, link, 5ms).error, std::errc::timed_out);
  link.qp()->events_completed = 1;  // Or its destruction would wait for the ack.
}

TEST_F(Retiring, ADeviceThatFlushesLateReceivesOnlyOnAnotherModify) {
  const Rig rig({.soft = SoftOptions{.flush_late_receives = false}});
  const Queue queue = rig.queue({.on_completions = handler()});
  const Link link(queue.cq());
  EXPECT_EQ(retire(queue, link), safe_after(0));
}

TEST_F(Retiring, TimesOutRatherThanGuessAndAFenceIsTheWayOnEvenAfterClose) {
  Journal<std::string> order;
  const Rig rig({.workers = 1, .soft = SoftOptions{.last_wqe_event = false}});
  const Queue queue = rig.queue(
      {.on_completions = handler(), .on_closed = [&](std::error_code) { order.add("closed"); }});
  Link link({.send_cq = queue.cq(), .srq = true});

  const auto done = [&](std::error_code error) {
    EXPECT_EQ(error, std::errc::timed_out);
    link.destroy_qp();
    EXPECT_FALSE(queue.fence([&] { order.add("fenced"); }));
  };
  queue.retire(link.qp(), done, 5ms);
  queue.close();

  ASSERT_TRUE(order.reaches(2));
  EXPECT_EQ(order.all(), (std::vector<std::string>{"fenced", "closed"}));
}

TEST_F(Retiring, TheLimitDoesNotRunWhileTheQueueIsPaused) {
  const Rig rig({.soft = SoftOptions{.last_wqe_event = false}});
  Lease lease;
  const Queue queue =
      rig.queue({.depth = 1, .on_completions = [&](Batch batch) { lease = batch.keep(); }});
  Link link({.send_cq = queue.cq(), .srq = true});
  ASSERT_EQ(link.write(0), 0);
  ASSERT_TRUE(eventually([&] { return queue.stats().stalled; }));

  constexpr auto limit = 20ms;
  queue.retire(link.qp(), note(), limit);
  const auto start = std::chrono::steady_clock::now();
  ASSERT_TRUE(eventually([&] { return std::chrono::steady_clock::now() - start > 5 * limit; }));
  rig.soft->raise({.element = {.qp = link.qp()}, .event_type = IBV_EVENT_QP_LAST_WQE_REACHED});
  EXPECT_EQ(outcomes.size(), 0U);
  queue.post([&] { lease = {}; });

  ASSERT_TRUE(outcomes.reaches(1));
  EXPECT_EQ(outcomes.at(0), safe_after(0));
}

TEST_F(Retiring, IsNeverSafeAfterAnOverrunADeathOrAFailedCall) {
  const Rig rig({.soft = SoftOptions{}});
  const auto outcome_after = [&](const std::function<void(ibv_cq*)>& fault) {
    const Queue queue = rig.queue({.on_completions = handler()});
    const Link link(queue.cq());
    fault(queue.cq());
    return retire(queue, link).error;
  };
  EXPECT_EQ(outcome_after([&](ibv_cq* cq) { rig.soft->overrun(cq); }), std::errc::value_too_large);
  for (const char* call : {"ibv_query_qp", "ibv_modify_qp", "ibv_post_send", "ibv_post_recv"}) {
    EXPECT_EQ(outcome_after([&](ibv_cq*) { rig.soft->fail_call(1, EPERM, call); }),
              std::errc::operation_not_permitted)
        << call;
  }
  EXPECT_EQ(outcome_after([&](ibv_cq*) { rig.soft->kill(); }), std::errc::no_such_device);
}

TEST_F(Retiring, IsCancelledWhenEitherQueueIsDestroyedOrTheOtherHasClosed) {
  const Rig rig({.soft = SoftOptions{.last_wqe_event = false}});
  const Queue sends = rig.queue({.on_completions = handler()});
  Queue receives = rig.queue({.on_completions = handler()});
  const Link link({.send_cq = sends.cq(), .recv_cq = receives.cq(), .srq = true});

  sends.retire(link.qp(), note(), std::chrono::nanoseconds::max());
  receives = {};

  ASSERT_TRUE(outcomes.reaches(1));
  EXPECT_EQ(outcomes.at(0).error, std::errc::operation_canceled);
  EXPECT_EQ(retire(sends, link).error, std::errc::operation_canceled);
}

TEST_F(Retiring, ADeviceThatReportsNoQpStateIsStillDrained) {
  const Rig rig({.soft = SoftOptions{.reports_qp_state = false}});
  const Queue queue = rig.queue({.on_completions = handler()});
  Link link(queue.cq());
  ASSERT_EQ(link.receive(1), 0);
  EXPECT_EQ(retire(queue, link), safe_after(1));
  EXPECT_EQ(retire(queue, Link({.send_cq = queue.cq(), .connected = false})), safe_after(1));
}

TEST_F(Retiring, CoversWhatAHandlerThatWasAlreadyRunningPosts) {
  const Rig rig({.workers = 1, .soft = SoftOptions{}});
  std::optional<Link> link;
  Latch running;
  const Queue queue = rig.queue({.on_completions = [&](Batch batch) {
    running.wait();
    if (batch[0].wr_id == 0) link->receive(1);
    handler()(batch);
  }});
  link.emplace(queue.cq());
  ASSERT_EQ(link->write(0), 0);
  ASSERT_TRUE(running.holds());

  queue.retire(link->qp(), note(), 1s);
  ASSERT_TRUE(eventually([&] { return queue.stats().completions == 1 && rig.falls_asleep(); }));
  running.open();

  ASSERT_TRUE(outcomes.reaches(1));
  EXPECT_EQ(outcomes.at(0), safe_after(2));
  link.reset();
}

TEST_F(Retiring, DestroyingTheOtherQueueDoesNotWaitForAHostCoreToPoll) {
  const Rig rig({.soft = SoftOptions{}, .runtime = {.host_cores = 1}});
  const Queue sends = rig.queue({.group = "host", .on_completions = handler()});
  Queue receives = rig.queue({.on_completions = handler()});
  const Link link({.send_cq = sends.cq(), .recv_cq = receives.cq()});

  sends.retire(link.qp(), note(), patient);
  receives = {};

  while (outcomes.size() == 0) rig.runtime->cores()[1].poll(8, 1s);
  EXPECT_EQ(outcomes.at(0).error, std::errc::operation_canceled);
}

TEST_F(Retiring, MarkersThatAreGivenUpDoNotOverrunTheCqOfAPausedQueue) {
  const Rig rig({.soft = SoftOptions{}});
  Lease lease;
  Journal<Error> errors;
  const Queue shared = rig.queue({.depth = 1,
                                  .on_completions = [&](Batch batch) { lease = batch.keep(); },
                                  .on_error = errors.recorder()});
  rig.inject(shared, 0);
  ASSERT_TRUE(eventually([&] { return shared.stats().stalled; }));

  for (unsigned round = 1; round <= 6; ++round) {
    Queue own = rig.queue({.on_completions = handler()});
    const Link link({.send_cq = own.cq(), .recv_cq = shared.cq()});
    own.retire(link.qp(), note(), patient);
    ASSERT_TRUE(eventually([&] { return rig.soft->counts().completions == round + 1; }));
    own = {};
  }
  shared.post([&] { lease = {}; });

  EXPECT_EQ(retire(shared, Link(shared.cq())), safe_after(0));
  EXPECT_EQ(errors.size(), 0U);
}

TEST_F(Retiring, AFenceOutlastsFailingPollsWhileARetirementAndACloseGiveUp) {
  FailingPolls failing;
  const Rig rig({.soft = SoftOptions{}, .runtime = failing.hooks()});
  const Queue queue = rig.queue({.on_completions = handler(), .on_closed = note()});
  std::optional<Link> link(queue.cq());

  ASSERT_TRUE(failing.start(rig));
  rig.inject(queue, 1);
  queue.fence([&] { note()({}); });
  EXPECT_EQ(retire(queue, *link, 50ms), (Outcome{code(std::errc::io_error), 0}));
  failing.stop();
  ASSERT_TRUE(outcomes.reaches(2));
  EXPECT_EQ(outcomes.at(1), safe_after(1));

  link.reset();
  ASSERT_TRUE(failing.start(rig));
  queue.close();
  EXPECT_TRUE(outcomes.reaches(3));
  failing.stop();
}

TEST_F(Retiring, RefusesAQpOfAnotherQueueAndAClosedQueue) {
  const Rig rig;
  const Queue own = rig.queue({});
  const Queue other = rig.queue({});
  const Link link(own.cq());
  EXPECT_EQ(other.retire(link.qp(), note()), std::errc::invalid_argument);
  EXPECT_EQ(own.retire(nullptr, note()), std::errc::invalid_argument);
  own.close();
  EXPECT_EQ(own.retire(link.qp(), note()), std::errc::operation_canceled);
}

TEST_F(Retiring, OnAWaitObjectCountsWhatWaitHasCopiedOut) {
  const Rig rig({.workers = 1});
  const Queue queue = rig.queue({});
  Link link(queue.cq());
  for (unsigned id = 0; id < 3; ++id) ASSERT_EQ(link.receive(id), 0);
  queue.retire(link.qp(), note(), patient);

  for (unsigned id = 0; id < 3; ++id) {
    ASSERT_TRUE(rig.falls_asleep());
    EXPECT_EQ(outcomes.size(), 0U);
    ibv_wc entry{};
    ASSERT_EQ(queue.wait({&entry, 1}, patient).count, 1U);
  }

  ASSERT_TRUE(outcomes.reaches(1));
  EXPECT_FALSE(outcomes.at(0).error);
}

TEST_F(Retiring, AFenceFollowsAllThatWasInTheCqThoughItNeverRunsEmpty) {
  for (const Dispatch dispatch : {Dispatch::pool, Dispatch::core, Dispatch::parallel}) {
    const Rig rig({.workers = 2, .soft = SoftOptions{}});
    std::atomic<unsigned> originals = 0;
    Journal<unsigned> fenced_after;
    const Queue queue =
        rig.queue({.budget = 4, .dispatch = dispatch, .on_completions = [&](Batch batch) {
                     for (const ibv_wc& entry : batch) originals += entry.wr_id < 200 ? 1 : 0;
                     rig.inject(batch.queue(), 1000, static_cast<unsigned>(batch.size()));
                   }});
    rig.inject(queue, 0, 200);
    queue.fence([&] { fenced_after.add(originals); });
    ASSERT_TRUE(fenced_after.reaches(1));
    EXPECT_EQ(fenced_after.at(0), 200U);
  }
}

}  // namespace
}  // namespace cqrt::test

// QueueRef::release, and retirements on a device that hangs.

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <stdexcept>

#include "runtime/base/access.h"
#include "runtime/queue/queue_state.h"
#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;
using testing::SoftOptions;
using Steps = std::vector<std::string>;

constexpr auto patient = 50s;

class Releasing : public ::testing::Test {
 protected:
  std::function<void(Batch)> handler() {
    return [this](Batch batch) {
      for (const ibv_wc& entry : batch) steps.add(std::to_string(entry.wr_id));
    };
  }
  std::error_code release(const QueueRef& queue, Link& link,
                          std::chrono::nanoseconds limit = patient) {
    return queue.release(
        link.qp(),
        [this, &link](ibv_qp* qp) {
          EXPECT_EQ(qp, link.qp());
          link.destroy_qp();
          steps.add("destroyed");
        },
        [this] { steps.add("released"); }, limit);
  }
  [[nodiscard]] bool has(const std::string& step) const {
    return std::ranges::count(steps.all(), step) != 0;
  }
  [[nodiscard]] bool comes(const std::string& step) const {
    return eventually([&] { return has(step); });
  }
  /// Gives a release that does not wait, as it should, many of its ticks in which to show that.
  static bool ticks_pass(
      const Rig& rig, const std::function<void()>& meanwhile = [] {}) {
    Journal<bool> passed;
    rig.runtime->cores()[0].after(200ms, [&] { passed.add(true); }).detach();
    return eventually([&] { return meanwhile(), passed.size() == 1; });
  }

  Journal<std::string> steps;
};

TEST_F(Releasing, DoesNotSpendItsLimitOnAnEventThatSoftRoceMayNeverRaise) {
  const Rig rig({.soft = testing::SoftOptions::like("rxe")});
  const Queue queue = rig.queue({.on_completions = handler()});
  Link link({.send_cq = queue.cq(), .srq = true});
  ASSERT_FALSE(release(queue, link, std::chrono::hours(1)));
  EXPECT_TRUE(comes("released"));
}

TEST_F(Releasing, DrainsThenDestroysAndAllBeforeTheClose) {
  for (const Dispatch dispatch : {Dispatch::pool, Dispatch::core, Dispatch::parallel}) {
    const std::size_t before = steps.size();
    const Rig rig({.workers = 1});
    const Queue queue = rig.queue(
        {.dispatch = dispatch,
         .on_completions = handler(),
         .on_closed = [&](std::error_code error) { steps.add(error ? "busy" : "closed"); }});
    Link link(queue.cq());
    ASSERT_EQ(link.receive(7), 0);

    ASSERT_FALSE(release(queue, link));
    queue.close();

    ASSERT_TRUE(steps.reaches(before + 4));
    const Steps all = steps.all();
    EXPECT_EQ(Steps(all.end() - 4, all.end()), (Steps{"7", "destroyed", "released", "closed"}));
  }
}

TEST_F(Releasing, EndsADatagramQpWhichCannotBeRetired) {
  const Rig rig;
  if (rig.soft) GTEST_SKIP() << "the software device has only RC QPs";
  const Queue queue = rig.queue({.on_completions = handler()});
  ibv_pd* const pd = testing::alloc_pd(rig.device.context());
  ibv_qp_init_attr attributes{};
  attributes.send_cq = attributes.recv_cq = queue.cq();
  attributes.cap = {4, 4, 1, 1, 0};
  attributes.qp_type = IBV_QPT_UD;
  ibv_qp* const qp = testing::create_qp(pd, &attributes);
  ASSERT_NE(qp, nullptr);
  ibv_qp_attr next{};
  next.port_num = 1;
  for (const auto& [state, mask] :
       {std::pair<ibv_qp_state, int>{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
        {IBV_QPS_RTR, 0},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN}}) {
    next.qp_state = state;
    ASSERT_EQ(testing::modify_qp(qp, &next, IBV_QP_STATE | mask), 0);
  }
  ibv_recv_wr receive{.wr_id = 7, .next = nullptr, .sg_list = nullptr, .num_sge = 0};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_recv(qp, &receive, &refused), 0);

  queue.release(
      qp, testing::destroy_qp, [&] { steps.add("released"); }, patient);

  ASSERT_TRUE(comes("released"));
  EXPECT_EQ(steps.all(), (Steps{"7", "released"}));
  EXPECT_EQ(testing::dealloc_pd(pd), 0);
}

TEST_F(Releasing, WithoutAConfirmationWaitsForWhatTheDestroyLeftOnBothQueues) {
  const Rig rig({.cores = 2, .soft = SoftOptions{}});
  Latch slow;
  const Queue sends = rig.queue({.core = 0, .on_completions = handler()});
  const Queue receives = rig.queue({.core = 1, .on_completions = [&](Batch batch) {
                                      slow.wait();
                                      handler()(batch);
                                    }});
  Link link({.send_cq = sends.cq(), .recv_cq = receives.cq()});
  rig.soft->hang();

  sends.release(
      link.qp(),
      [&](ibv_qp*) {
        rig.inject(receives, 7);
        link.destroy_qp();
      },
      [&] { steps.add("released"); }, 1ms);

  ASSERT_TRUE(slow.holds());
  ASSERT_TRUE(ticks_pass(rig));
  slow.open();
  ASSERT_TRUE(steps.reaches(2));
  EXPECT_EQ(steps.all(), (Steps{"7", "released"}));
}

TEST_F(Releasing, TheQpOutlivesARunningHandlerOfItsOtherQueue) {
  for (const std::string trouble : {"other closing", "own destroyed", "retire on siw"}) {
    const Rig rig({.cores = 2,
                   .soft = SoftOptions::like(trouble == "retire on siw" ? "siw" : ""),
                   .runtime = {.host_cores = 1}});
    const Core& hosts = rig.runtime->cores()[2];
    Latch slow;
    Queue sends = rig.queue({.group = "host", .on_completions = handler()});
    const Queue receives = rig.queue({.core = 1, .on_completions = [&](Batch batch) {
                                        slow.wait();
                                        handler()(batch);
                                      }});
    Link link({.send_cq = sends.cq(), .recv_cq = receives.cq()});
    rig.inject(receives, 7);
    ASSERT_TRUE(slow.holds());
    const std::size_t before = steps.size();

    if (trouble == "other closing") receives.close();
    if (trouble == "retire on siw") {
      sends.retire(link.qp(), [&](std::error_code) { steps.add("retired"); });
    } else {
      ASSERT_FALSE(release(sends, link));
    }
    if (trouble == "own destroyed") sends = {};

    ASSERT_TRUE(ticks_pass(rig, [&] { hosts.poll(); }));
    EXPECT_EQ(steps.size(), before) << trouble;
    slow.open();
    const std::size_t all = before + (trouble == "retire on siw" ? 2 : 3);
    ASSERT_TRUE(eventually([&] { return hosts.poll(), steps.size() == all; }));
    EXPECT_EQ(steps.at(before), "7") << trouble;
  }
}

TEST_F(Releasing, WaitsForAHandlerThatHasDestroyedItsOwnQueueOnAHostCore) {
  const Rig rig({.soft = SoftOptions{}, .runtime = {.host_cores = 1}});
  const Queue sends = rig.queue({.on_completions = handler()});
  std::optional<Link> link;
  Queue receives;
  receives = rig.queue({.group = "host", .on_completions = [&](Batch batch) {
                          release(sends, *link);
                          receives = {};
                          EXPECT_TRUE(ticks_pass(rig));
                          handler()(batch);
                        }});
  link.emplace(LinkOptions{.send_cq = sends.cq(), .recv_cq = receives.cq()});
  rig.inject(receives, 7);

  while (steps.size() == 0) rig.runtime->cores()[1].poll();

  ASSERT_TRUE(steps.reaches(3));
  EXPECT_EQ(steps.all(), (Steps{"7", "destroyed", "released"}));
}

TEST_F(Releasing, DestroyingEitherQueueDoesNotWaitForTheOtherToBeRead) {
  for (const bool through_the_unread : {false, true}) {
    const Rig rig({.soft = SoftOptions{}});
    const Queue unread = rig.queue({});
    Queue destroyed = rig.queue({.on_completions = [](Batch) {}});
    Link link({.send_cq = destroyed.cq(), .recv_cq = unread.cq()});
    ASSERT_EQ(link.receive(7), 0);
    const std::size_t before = steps.size();

    ASSERT_FALSE(release(through_the_unread ? unread : destroyed, link));
    destroyed = {};

    EXPECT_EQ(steps.size(), before + 1);
    ibv_wc entry{};
    EXPECT_EQ(unread.wait({&entry, 1}, patient).count, 1U);
    ASSERT_TRUE(steps.reaches(before + 2));
    EXPECT_EQ(steps.all().back(), "released");
  }
}

TEST_F(Releasing, DestroyingItsQueueDoesNotWaitForAHostCoreToCloseTheOther) {
  const Rig rig({.soft = SoftOptions{}, .runtime = {.host_cores = 1}});
  const Queue hosts = rig.queue({.group = "host", .on_completions = handler()});
  Queue threaded = rig.queue({.on_completions = handler()});
  Link link({.send_cq = threaded.cq(), .recv_cq = hosts.cq()});
  ASSERT_EQ(link.receive(7), 0);

  hosts.close();
  ASSERT_FALSE(release(threaded, link));
  threaded = {};

  EXPECT_TRUE(eventually([&] { return rig.runtime->cores()[1].poll(), has("released"); }));
  EXPECT_EQ(steps.all(), (Steps{"destroyed", "7", "released"}));
}

TEST_F(Releasing, WaitsForItsOwnDevicesOnEventButOnlyUntilItsLimit) {
  Latch slow;
  const Rig rig({.soft = SoftOptions::like("siw"),
                 .device = {.on_event = [&](const DeviceEvent&) { slow.wait(); }}});
  const Queue queue = rig.queue({.on_completions = handler(), .on_error = [](const Error&) {}});
  const Link link(queue.cq());
  rig.soft->raise({.element = {.qp = link.qp()}, .event_type = IBV_EVENT_QP_FATAL});
  ASSERT_TRUE(slow.holds());

  queue.retire(
      link.qp(), [&](std::error_code) { steps.add("patient"); }, patient);
  queue.retire(
      link.qp(), [&](std::error_code) { steps.add("hasty"); }, 1ms);

  EXPECT_TRUE(comes("hasty") && ticks_pass(rig));
  EXPECT_FALSE(has("patient"));
  slow.open();
  EXPECT_TRUE(comes("patient"));
}

TEST_F(Releasing, DestroyingEitherQueueDoesNotWaitForAHostCoreToPollTheOther) {
  for (const bool through_the_hosts : {false, true}) {
    const Rig rig({.soft = SoftOptions{}, .runtime = {.host_cores = 1}});
    const Queue hosts = rig.queue({.group = "host", .on_completions = [](Batch) {}});
    Queue threaded = rig.queue({.on_completions = [](Batch) {}});
    Link link({.send_cq = hosts.cq(), .recv_cq = threaded.cq()});
    const std::size_t before = steps.size();

    ASSERT_FALSE(release(through_the_hosts ? hosts : threaded, link));
    threaded = {};

    EXPECT_TRUE(eventually([&] {
      rig.runtime->cores()[1].poll();
      return steps.size() == before + 2;
    }));
    EXPECT_EQ(steps.all().back(), "released");
  }
}

TEST_F(Releasing, GoesOnAfterADeathAndAfterACallbackThatThrows) {
  const Rig rig({.soft = SoftOptions{}});
  Journal<Error> errors;
  const Queue queue = rig.queue({.on_completions = handler(), .on_error = errors.recorder()});
  Link link(queue.cq());
  rig.soft->kill();

  queue.release(
      link.qp(), [](ibv_qp*) { throw std::runtime_error("no"); }, [&] { steps.add("released"); });

  ASSERT_TRUE(comes("released"));
  EXPECT_TRUE(std::ranges::any_of(errors.all(),
                                  [](const Error& error) { return mentions(error, "threw: no"); }));
}

TEST_F(Releasing, ARefusedCallDoesNothing) {
  const Rig rig;
  const Queue own = rig.queue({});
  const Queue other = rig.queue({});
  Link link(own.cq());
  EXPECT_EQ(release(other, link), std::errc::invalid_argument);
  EXPECT_EQ(own.release(link.qp(), nullptr, [] {}), std::errc::invalid_argument);
  EXPECT_EQ(own.release(link.qp(), testing::destroy_qp, nullptr), std::errc::invalid_argument);
  EXPECT_EQ(own.release(nullptr, testing::destroy_qp, [] {}), std::errc::invalid_argument);
  EXPECT_EQ(link.write(0), 0);
  own.close();
  EXPECT_EQ(release(own, link), std::errc::operation_canceled);
  EXPECT_EQ(steps.size(), 0U);
}

TEST(HungAdapter, NoRetirementWaitsOutTheLimitOfThoseThatHaveTheRoomForMarkers) {
  const Rig rig({.soft = SoftOptions{}});
  const Queue queue = rig.queue({.on_completions = [](Batch) {}});
  std::deque<Link> links;
  while (links.size() < 100) links.emplace_back(LinkOptions{.send_cq = queue.cq(), .sends = 4});
  rig.soft->hang();
  Journal<std::error_code> first;
  Journal<std::error_code> others;

  queue.retire(links.front().qp(), first.recorder(), std::chrono::hours(1));
  for (std::size_t index = 1; index < links.size(); ++index) {
    queue.retire(links[index].qp(), others.recorder(), 10ms);
  }

  EXPECT_TRUE(others.reaches(links.size() - 1));
  EXPECT_EQ(std::ranges::count(others.all(), std::make_error_code(std::errc::timed_out)), 99);
  EXPECT_EQ(first.size(), 0U);
  rig.soft->resume();
  ASSERT_TRUE(first.reaches(1));
  EXPECT_FALSE(first.at(0));
}

TEST(HungAdapter, AMarkerThatWasGivenUpCostsNothingMoreAndIsHiddenIfItComesLate) {
  const Rig rig({.soft = SoftOptions{}});
  Sequence sequence;
  const Queue queue = rig.queue({.on_completions = sequence.handler()});
  const Link link(queue.cq());
  Journal<std::error_code> outcomes;
  rig.soft->hang();
  queue.retire(link.qp(), outcomes.recorder(), 1ms);
  ASSERT_TRUE(outcomes.reaches(1));
  ASSERT_EQ(outcomes.at(0), std::errc::timed_out);

  const auto& state = *detail::Access::state<QueueRef>(queue);
  EXPECT_TRUE(eventually([&] { return state.markers_in_flight == 0; }));
  rig.soft->resume();
  rig.inject(queue, 0);

  EXPECT_TRUE(sequence.reaches(1));
  // Entries that are read in place leave the CQ only when their handler has returned.
  EXPECT_TRUE(eventually([&] { return rig.soft->counts().completions == 3; }));
}

TEST(RetirementsThatWaitForTheHost, AreLoggedWithWhatTheyWaitFor) {
  const Rig rig({.adjust = [](Config& config) { config.stall_limit = 10ms; }});
  const Queue unread = rig.queue({.name = "unread"});
  Lease lease;
  const Queue leased = rig.queue(
      {.name = "leased", .depth = 1, .on_completions = [&](Batch batch) { lease = batch.keep(); }});
  Link first(unread.cq());
  Link second(leased.cq());
  ASSERT_EQ(first.receive(0), 0);
  ASSERT_EQ(second.write(0), 0);
  ASSERT_TRUE(eventually([&] { return leased.stats().stalled; }));
  Journal<std::error_code> outcomes;

  unread.retire(first.qp(), outcomes.recorder(), patient);
  leased.retire(second.qp(), outcomes.recorder(), patient);

  EXPECT_TRUE(eventually([&] { return rig.logged("queue 'unread': QP ", "keep calling wait"); }));
  EXPECT_TRUE(eventually([&] { return rig.logged("queue 'leased': QP ", "leases"); }));
  ibv_wc entry{};
  EXPECT_EQ(unread.wait({&entry, 1}).count, 1U);
  leased.post([&] { lease = {}; });
  EXPECT_TRUE(outcomes.reaches(2));
}

}  // namespace
}  // namespace cqrt::test

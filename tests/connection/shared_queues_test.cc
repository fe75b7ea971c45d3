// How SharedQueues places endpoints, reserves room for them, and ends.

#include <gtest/gtest.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <map>
#include <set>
#include <stdexcept>

#include "tests/connection/site.h"
#include "tests/support/allocations.h"

namespace cqrt::test {
namespace {

RigOptions with_cqs_of(unsigned entries, std::string_view provider = {}) {
  testing::SoftOptions soft = testing::SoftOptions::like(provider);
  soft.max_depth = entries;
  soft.cqs_lock_memory = false;
  return {.soft = soft};
}

/// Holds every queue's callbacks, so that all that happens meanwhile piles up in the CQs.
void hold_queues(const Site& site, Latch& hold) {
  site.queues.queues().front().post([&] { hold.wait(); });  // They have one thread.
  ASSERT_TRUE(hold.holds());
}

TEST(SharedQueuesTest, FiveThousandEndpointsOnSmallCqsSendAtOnceAndCloseAtOnce) {
  constexpr unsigned endpoints = 5000;
  constexpr unsigned sends = 4;
  std::atomic<unsigned> messages = 0;
  Site site(with_cqs_of(4096));
  const SharedReceives receives = site.receives(endpoints * sends);
  const EndpointOptions options{.sends = sends,
                                .shared_receives = receives,
                                .on_message = [&](const Endpoint&, const Message&) { ++messages; }};
  std::vector<Endpoint> all;
  for (unsigned count = 0; count < endpoints; count += 2) {
    const auto [near, far] = site.connect(options, options);
    all.insert(all.end(), {near, far});
  }
  const auto send_from_all = [&](Latch& hold) {
    hold_queues(site, hold);
    for (const Endpoint& endpoint : all) {
      for (unsigned count = 0; count < sends; ++count) ASSERT_FALSE(site.send(endpoint, 0));
    }
  };

  Latch first;
  send_from_all(first);
  first.open();
  ASSERT_TRUE(eventually([&] { return messages == endpoints * sends; }));
  ASSERT_EQ(site.statuses(endpoints * sends), Statuses(endpoints * sends, IBV_WC_SUCCESS));

  Latch second;
  send_from_all(second);
  site.queues.close();
  second.open();
  site.queues = {};

  EXPECT_EQ(site.closed, endpoints);
  EXPECT_EQ(site.results.size(), 2 * endpoints * sends);
  EXPECT_EQ(std::ranges::count(site.statuses(0), IBV_WC_SUCCESS), messages);
  EXPECT_EQ(site.errors.all(), std::vector<int>());
  EXPECT_EQ(receives.stats().held, 0);
  EXPECT_EQ(receives.stats().messages, messages);
  const testing::SoftCounts counts = site.rig.soft->counts();
  EXPECT_EQ(counts.open_qps + counts.open_cqs + counts.ack_faults, 0);
}

class ProviderRoomTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Every, ProviderRoomTest, ::testing::ValuesIn(every_provider()),
                         [](const auto& info) { return "like_" + info.param; });

TEST_P(ProviderRoomTest, FullWorkQueuesThatAreAllFlushedAtOnceOverrunNothing) {
  Site site(with_cqs_of(64, GetParam()));
  std::vector<Connection> all(20);
  for (Connection& each : all) {
    each = site.connect({.sends = 5, .receives = 7}, {.sends = 1, .receives = 0});
  }
  Latch hold;
  hold_queues(site, hold);
  for (const Connection& each : all) {
    for (unsigned count = 0; count < 10; ++count) {
      ASSERT_FALSE(site.send(each.near, 0));
      ASSERT_FALSE(site.receive(each.near, 0));
    }
  }
  site.queues.close();
  hold.open();
  site.queues = {};

  EXPECT_EQ(site.results.size(), 400);
  EXPECT_EQ(site.errors.all(), std::vector<int>());
  const testing::SoftCounts counts = site.rig.soft->counts();
  EXPECT_EQ(counts.open_qps + counts.open_cqs + counts.harmful_calls, 0);
}

TEST(SharedQueuesTest, EndpointsAreSpreadEvenlyOverTheCores) {
  Site site({.cores = 0, .runtime = {.host_cores = 3}}, {.name = "clients"});
  std::map<unsigned, unsigned> by_core;
  for (unsigned count = 0; count < 9; ++count) ++by_core[site.open().queue().core()];

  EXPECT_EQ(by_core, (std::map<unsigned, unsigned>{{0, 3}, {1, 3}, {2, 3}}));
  ASSERT_EQ(site.queues.queues().size(), 3);
  EXPECT_EQ(site.queues.queues()[2].name(), "clients-2");
  site.queues = {};  // It does not wait for the host's cores, which the Runtime's end then drives.
  site.rig.runtime.reset();
  EXPECT_EQ(site.closed, 9);
}

TEST(SharedQueuesTest, AMovableCoreHasSeveralQueuesToLend) {
  Site site({}, {.movable = true});
  std::map<ibv_cq*, unsigned> by_queue;
  for (unsigned count = 0; count < 8; ++count) ++by_queue[site.open().queue().cq()];
  EXPECT_EQ(by_queue.size(), 4);
  for (const auto& [cq, endpoints] : by_queue) EXPECT_EQ(endpoints, 2);
}

TEST(SharedQueuesTest, QueuesStayFewAsEndpointsMultiply) {
  Site site(like(""));
  for (unsigned count = 0; count < 1000; ++count) site.open();
  EXPECT_LE(site.queues.queues().size(), 8);
}

TEST(SharedQueuesTest, TheRoomOfAClosedEndpointIsUsedAgainEvenForAnotherSrq) {
  Site site(with_cqs_of(64));
  for (unsigned round = 1; round <= 6; ++round) {
    EndpointOptions options{.sends = 30, .receives = 30};
    if (round % 3 != 0) {
      options.shared_receives = site.receives(100);
      options.on_message = [](const Endpoint&, const Message&) {};
    }
    site.open(std::move(options)).close();
    ASSERT_TRUE(eventually([&] { return site.closed == round; }));
  }
  EXPECT_EQ(site.queues.queues().size(), 1);
}

TEST(SharedQueuesTest, AnEndpointTooLargeForAnyCqIsRefusedBeforeAnythingIsMade) {
  Site site(with_cqs_of(64));
  const Error error = error_from([&] { site.open({.name = "big", .sends = 50, .receives = 13}); });
  EXPECT_EQ(error.code(), std::errc::invalid_argument);
  EXPECT_TRUE(mentions(error, "'big': its 50 sends and 13 receives"));
  EXPECT_TRUE(mentions(error, "room for 62"));
  EXPECT_TRUE(mentions(error_from([&] { site.open({.sends = UINT_MAX, .receives = 2}); }), "room"));
  EXPECT_EQ(site.rig.soft->counts().open_cqs, 0);
  EXPECT_EQ(site.open({.sends = 50, .receives = 12}).queue().resize(1),
            std::errc::operation_not_supported);
}

TEST(SharedQueuesTest, AFailedOpenNamesItsCauseAndLeaksNothing) {
  Site site(with_cqs_of(64));
  const auto attempt = [&](EndpointOptions options) {
    options.sends = 40;
    return error_from([&] { site.open(std::move(options)); });
  };
  const auto ignore = [](const Endpoint&, const Message&) {};
  for (const auto& [call, named] : {std::pair{"ibv_create_cq", "ibv_create_cq"},
                                    {"ibv_create_qp", "`create_qp`"},
                                    {"ibv_modify_qp", "INIT"},
                                    {"ibv_reg_mr", "ibv_reg_mr"}}) {
    site.rig.soft->fail_call(1, ENOMEM, call);
    const Error error = attempt({.on_message = ignore});
    EXPECT_EQ(error.code(), std::errc::not_enough_memory) << call;
    EXPECT_TRUE(mentions(error, named)) << error.what();
  }
  EXPECT_THROW(attempt({.create_qp = [](ibv_qp_init_attr&) -> ibv_qp* { throw 1; }}), int);
  const auto shrink = [&](ibv_qp_init_attr& attributes) {
    attributes.cap.max_send_wr = 1;
    return testing::create_qp(site.pd.get(), &attributes);
  };
  EXPECT_TRUE(mentions(attempt({.create_qp = shrink}), "too few slots"));
  const Queue other = site.rig.queue({.depth = 8});
  const auto divert = [&](ibv_qp_init_attr& attributes) {
    attributes.recv_cq = other.cq();
    return testing::create_qp(site.pd.get(), &attributes);
  };
  EXPECT_TRUE(mentions(attempt({.create_qp = divert}), "other CQs"));

  EXPECT_EQ(site.rig.soft->counts().open_qps, 0);
  EXPECT_TRUE(site.open({.sends = 40}));
  EXPECT_EQ(site.queues.queues().size(), 1);
  EXPECT_EQ(site.closed, 0);
}

TEST(SharedQueuesTest, AnOpenThatRunsOutOfMemoryLeaksNothing) {
  Site site(with_cqs_of(64));
  site.open({.sends = 1, .receives = 1});
  const EndpointOptions options =
      site.complete({.sends = 40, .on_message = [](const Endpoint&, const Message&) {}});
  Endpoint endpoint;
  for (int allowed = 0; !endpoint; ++allowed) {
    ASSERT_EQ(site.rig.soft->counts().open_qps, 1);
    allow_allocations(allowed);
    try {
      endpoint = site.queues.open(options);
    } catch (const std::exception&) {
      allow_allocations(any_number);
    }
  }
  allow_allocations(any_number);
  EXPECT_EQ(site.queues.queues().size(), 1);
}

TEST(SharedQueuesTest, BadOptionsAreRefusedWithTheirCure) {
  Site site;
  const auto make = [&](const Device& device, const SharedQueuesOptions& options) {
    return error_from([&] { SharedQueues(*site.rig.runtime, device, options); });
  };
  EXPECT_TRUE(mentions(make(site.rig.device, {.dispatch = Dispatch::parallel}), "Dispatch::pool"));
  EXPECT_TRUE(mentions(make(site.rig.device, {.group = "none"}), "'none'"));
  EXPECT_TRUE(mentions(make(site.rig.device, {.may_block = true}), "workers"));
  EXPECT_TRUE(mentions(make({}, {}), "Device"));

  const auto open = [&](const EndpointOptions& options) {
    return error_from([&] { site.open(options); });
  };
  EXPECT_TRUE(mentions(error_from([&] { site.queues.open({}); }), "`destroy_qp`"));
  EXPECT_TRUE(mentions(open({.sends = 0}), "`sends`"));
  EXPECT_TRUE(mentions(open({.shared_receives = site.receives(4)}), "`on_message`"));
  EXPECT_TRUE(mentions(open({.receives = 0, .on_message = [](const Endpoint&, const Message&) {}}),
                       "never run"));
  EXPECT_EQ(error_from([] { SharedQueues().open({}); }).code(), std::errc::operation_canceled);
}

TEST(SharedQueuesTest, OnClosedComesOnceAndLastAndTheDestructorWaitsForIt) {
  for (const unsigned endpoints : {0, 6}) {
    Journal<unsigned> closed_by_then;
    Site* self = nullptr;
    Site site({}, {.movable = true, .on_closed = [&] { closed_by_then.add(self->closed); }});
    self = &site;
    for (unsigned count = 0; count < endpoints; ++count) site.open();
    site.queues.close();
    EXPECT_EQ(error_from([&] { site.open(); }).code(), std::errc::operation_canceled);
    site.queues = {};
    EXPECT_EQ(closed_by_then.all(), std::vector{endpoints});
  }
}

TEST(SharedQueuesTest, AnEndpointThatIsBeingOpenedDuringACloseIsClosedToo) {
  Site site;
  site.open({.create_qp = [&](ibv_qp_init_attr& attributes) {
    site.queues.close();
    return testing::create_qp(site.pd.get(), &attributes);
  }});
  site.queues = {};
  EXPECT_EQ(site.closed, 1);
}

TEST(SharedQueuesTest, ItsOwnCallbacksMayOpenEndpointsAndDestroyIt) {
  Site site;
  site.open({.on_closed = [&] { site.open({.on_closed = [&] { site.queues = {}; }}).close(); }})
      .close();
  EXPECT_TRUE(eventually([&] { return site.closed == 2; }));
}

TEST(SharedQueuesTest, TheRuntimesEndCompletesEverythingAndRefusesLaterCalls) {
  Site site;
  const Endpoint near = site.connect({.sends = 2}).near;
  for (unsigned count = 0; count < 4; ++count) ASSERT_FALSE(site.receive(near, 0));
  site.rig.runtime.reset();
  EXPECT_FALSE(site.rig.logged("QPs still use"));

  EXPECT_EQ(site.closed, 2);
  EXPECT_EQ(site.statuses(4), Statuses(4, IBV_WC_WR_FLUSH_ERR));
  EXPECT_EQ(site.send(near, 0), std::errc::operation_canceled);
  EXPECT_EQ(error_from([&] { site.open(); }).code(), std::errc::operation_canceled);
  near.shutdown({});
}

TEST(SharedQueuesTest, AQueueThatFailsTakesOnlyItsOwnEndpointsAndIsReplaced) {
  Site site(with_cqs_of(64));
  const Connection doomed = site.connect({.sends = 15}, {.sends = 15});
  const Connection other = site.connect({.sends = 15}, {.sends = 15});
  ASSERT_FALSE(site.receive(doomed.near, 0));
  site.rig.soft->overrun(doomed.near.queue().cq());

  ASSERT_TRUE(eventually([&] { return site.queues.queues().size() == 1; }));
  EXPECT_EQ(site.closed, 2);
  EXPECT_EQ(site.errors.all(), std::vector{EOVERFLOW});
  ASSERT_FALSE(site.write(other.near, 0, 1));
  ASSERT_FALSE(site.write(site.connect({.sends = 15}, {.sends = 15}).near, 0, 1));
  EXPECT_EQ(site.statuses(3), (Statuses{IBV_WC_WR_FLUSH_ERR, IBV_WC_SUCCESS, IBV_WC_SUCCESS}));
}

TEST(SharedQueuesTest, ADeathClosesAQueueWhoseOverrunTheHostHasNotForwardedYet) {
  const testing::SoftDevice soft;
  const std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd(testing::alloc_pd(soft.context()),
                                                     testing::dealloc_pd);
  Site site;
  const SharedQueues queues(
      *site.rig.runtime, site.rig.runtime->attach(soft.context()),
      {.on_error = [&](const Error& error) { site.errors.add(error.code().value()); }});
  const Endpoint endpoint = queues.open(site.complete({.create_qp = [&](ibv_qp_init_attr& wanted) {
    return testing::create_qp(pd.get(), &wanted);
  }}));
  ASSERT_TRUE(site.rig.falls_asleep());
  soft.overrun(endpoint.queue().cq());
  soft.kill();

  ASSERT_TRUE(eventually([&] { return queues.queues().empty(); }));
  EXPECT_EQ(site.closed, 1);
  EXPECT_EQ(site.errors.all(), std::vector{ENODEV});
}

TEST(SharedQueuesTest, AnIdleEndpointClosesWhenItsQpFails) {
  Site site(like(""));
  const Endpoint near = site.connect().near;
  site.rig.soft->raise({.element = {.qp = near.qp()}, .event_type = IBV_EVENT_QP_FATAL});
  EXPECT_TRUE(eventually([&] { return site.closed == 1; }));
}

TEST(SharedQueuesTest, AQpNumberThatComesBackAtOnceReachesTheNewEndpoint) {
  testing::SoftOptions soft = testing::SoftOptions::like("rxe");
  soft.reuse_qp_numbers = true;
  Journal<std::string> receivers;
  Site site({.soft = soft});
  const SharedReceives receives = site.receives(8);
  const auto named = [&](const std::string& name) {
    return EndpointOptions{
        .shared_receives = receives,
        .on_message = [&, name](const Endpoint&, Message) { receivers.add(name); }};
  };
  const Endpoint near = site.open();
  EndpointOptions old = named("old");
  // The old endpoint is still on the queue, waiting for a fence, when the message comes.
  old.destroy_qp = [&](ibv_qp* qp) {
    const std::uint32_t number = qp->qp_num;
    testing::destroy_qp(qp);
    const Endpoint successor = site.open(named("new"));
    EXPECT_EQ(successor.qp()->qp_num, number);
    testing::connect(near.qp(), successor.qp());
    EXPECT_FALSE(site.send(near, 0));
  };
  const Endpoint first = site.open(old);
  first.close();

  ASSERT_TRUE(receivers.reaches(1));
  EXPECT_EQ(receivers.at(0), "new");
  site.queues = {};
}

}  // namespace
}  // namespace cqrt::test

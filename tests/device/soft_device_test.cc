// What only the software device has: its options, faults and counts, and its own locking.

#include <sys/resource.h>

#include <atomic>
#include <cerrno>
#include <deque>
#include <random>
#include <thread>

#include "runtime/device/status.h"
#include "tests/device/rig.h"

namespace cqrt::testing {
namespace {

ibv_wc entry(std::uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) {
  ibv_wc made{};
  made.wr_id = id;
  made.status = status;
  return made;
}

class Soft : public Rig {
 protected:
  void read_event(const SoftDevice& device, ibv_cq* cq) const {
    ASSERT_EQ(ibv_req_notify_cq(cq, 0), 0);
    device.complete(cq, entry(0));
    ASSERT_EQ(next_event(), cq);
  }

  void expect_async_event(ibv_event_type type) const {
    ibv_async_event event{};
    ASSERT_EQ(get_async_event(context.get(), &event), 0);
    EXPECT_EQ(event.event_type, type);
    ack_async_event(context.get(), &event);
  }

  /// The loop of a dispatcher that sleeps whenever it can. A lost event leaves it asleep.
  void sleep_and_poll(ibv_cq* cq, std::size_t total,
                      const std::function<void(const ibv_wc&)>& handle) const {
    bool armed = false;
    while (total > 0) {
      ibv_wc polled{};
      if (ibv_poll_cq(cq, 1, &polled) == 1) {
        handle(polled);
        --total;
      } else if (std::exchange(armed, !armed)) {
        ack_cq_events(next_event(), 1);
      } else {
        ibv_req_notify_cq(cq, 0);
      }
    }
  }
};

TEST_F(Soft, AHandleCanBeMadeFromASoftContextOnly) {
  open(open_device("soft"));
  ibv_cq* cq = make_cq();
  SoftDevice(context.get()).complete(cq, entry(5, IBV_WC_BAD_RESP_ERR));
  EXPECT_EQ(take(cq, 1)[0].status, IBV_WC_BAD_RESP_ERR);

  ibv_device adapter{};
  adapter.name[0] = 'x';
  ibv_context real{};
  real.device = &adapter;
  EXPECT_TRUE(
      fails_with(EINVAL, {"'x'", "not a software device"}, [&] { (void)SoftDevice(&real); }));
}

TEST_F(Soft, TheDeviceLivesAsLongAsItsLastObject) {
  ibv_cq* cq = create_cq(SoftDevice().context(), 1, nullptr, nullptr, 0);
  EXPECT_EQ(SoftDevice(cq->context).counts().open_cqs, 1U);
  EXPECT_EQ(destroy_cq(cq), 0);
}

TEST_F(Soft, MisuseGetsAnErrorThatSaysWhatIsWrong) {
  const SoftDevice device = start();
  EXPECT_TRUE(fails_with(EINVAL, {"vectors"}, [] { (void)SoftDevice({.vectors = 0}); }));
  EXPECT_TRUE(fails_with(EINVAL, {"'resize'", "ibv_resize_cq"},
                         [&] { device.fail_call(1, EIO, "resize"); }));
  EXPECT_TRUE(fails_with(EINVAL, {"errno"}, [&] { device.fail_call(1, 0); }));
  EXPECT_TRUE(
      fails_with(EINVAL, {"another device"}, [&] { SoftDevice().complete(make_cq(), {}); }));
  EXPECT_TRUE(fails_with(EINVAL, {"null"}, [&] { device.raise({{}, IBV_EVENT_QP_FATAL}); }));
  EXPECT_TRUE(fails_with(EINVAL, {"null"}, [&] { connect(make_end().qp, nullptr); }));
}

TEST_F(Soft, ACqHasExactlyItsDepthAndRemembersItsSettings) {
  const SoftDevice device = start({.vectors = 3, .max_depth = 100, .moderation = true});
  EXPECT_EQ(create_cq(context.get(), 101, nullptr, channel, 0), nullptr);
  EXPECT_EQ(errno, EINVAL);
  ibv_cq* cq = create_cq(context.get(), 100, nullptr, channel, 2);
  EXPECT_EQ(cq->cqe, 100);
  EXPECT_EQ(verbs().moderate_cq(cq, 16, 50), 0);
  EXPECT_EQ(device.settings(cq).vector, 2U);
  EXPECT_EQ(device.settings(cq).moderation_count, 16U);
  EXPECT_EQ(device.settings(cq).moderation_period_us, 50U);
  EXPECT_EQ(destroy_cq(cq), 0);
}

TEST_F(Soft, ByDefaultItActsAsSoftRoceOnModerationAndOnArmingANonEmptyCq) {
  const SoftDevice device = start();
  ibv_cq* cq = make_cq();
  EXPECT_EQ(verbs().moderate_cq(cq, 16, 50), EOPNOTSUPP);
  device.complete(cq, entry(1));
  ibv_req_notify_cq(cq, 0);
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Soft, ArmingANonEmptyCqCanRaiseTheEventAtOnce) {
  const SoftDevice device = start({.event_on_arming_non_empty = true});
  ibv_cq* cq = make_cq();
  device.complete(cq, entry(1));
  ibv_req_notify_cq(cq, 0);
  ack_cq_events(next_event(), 1);
  device.complete(cq, entry(2));
  take(cq, 2);
  ibv_req_notify_cq(cq, 0);
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Soft, ALateReceiveIsFlushedAtOnce) {
  start();
  const auto [a, b] = make_pair();
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  ASSERT_EQ(post_receive(a.qp, 1), 0);
  EXPECT_EQ(flushed_ids_of(take(a.cq, 1)), Ids{1});
}

TEST_F(Soft, DrainingCanBeAsAwkwardAsOnSoftRoce) {
  start({.last_wqe_event = false, .flush_late_receives = false});
  const End a = make_end();
  const End shared = make_end(make_srq());
  connect(a.qp, shared.qp);
  ASSERT_EQ(move_to(shared.qp, IBV_QPS_ERR), 0);
  EXPECT_TRUE(stays_quiet(context->async_fd));
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  ASSERT_EQ(post_receive(a.qp, 1), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(flushed_ids_of(take(a.cq, 1)), Ids{1});
}

TEST_F(Soft, CqsCanShareTheLockedMemoryLimit) {
  start({.cqs_lock_memory = true});
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
  const rlimit lowered{64 * 1024, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &lowered), 0);
  ibv_cq* cq = make_cq(1000);
  EXPECT_EQ(create_cq(context.get(), 25, nullptr, channel, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_EQ(verbs().resize_cq(cq, 1025), ENOMEM);
  EXPECT_EQ(verbs().resize_cq(cq, 10), 0);
  EXPECT_EQ(destroy(make_cq(1014)), 0);
  EXPECT_NO_THROW(make_cq(1014));
  setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST_F(Soft, CountsCoverLiveAndDestroyedObjects) {
  const SoftDevice device = start();
  const auto [a, b] = make_pair();
  for (ibv_cq* cq : {a.cq, a.cq, b.cq}) read_event(device, cq);
  ibv_req_notify_cq(b.cq, 0);
  ack_cq_events(a.cq, 2);
  ack_cq_events(b.cq, 1);
  take(a.cq, 2);
  ASSERT_EQ(destroy(a.qp), 0);
  ASSERT_EQ(destroy(a.cq), 0);
  const SoftCounts counts = device.counts();
  EXPECT_EQ((Ids{counts.completions, counts.arms, counts.events}), (Ids{2, 4, 3}));
  EXPECT_EQ((Ids{counts.acked_events, counts.ack_calls, counts.ack_faults}), (Ids{3, 2, 0}));
  EXPECT_EQ((Ids{counts.open_cqs, counts.open_channels, counts.open_qps}), (Ids{1, 1, 1}));
}

TEST_F(Soft, AcksThatWouldHangLibibverbsAreCountedInstead) {
  const SoftDevice device = start({.ack_timeout = std::chrono::milliseconds(1)});
  ibv_cq* surplus = make_cq();
  ack_cq_events(surplus, 1);
  EXPECT_EQ(destroy(surplus), 0);
  EXPECT_EQ(device.counts().ack_faults, 1U);

  const End end = make_end();
  read_event(device, end.cq);
  device.raise({{.qp = end.qp}, IBV_EVENT_COMM_EST});
  next_async_event(IBV_EVENT_COMM_EST);
  EXPECT_EQ(destroy(end.qp), 0);
  EXPECT_EQ(device.counts().ack_faults, 2U);
  EXPECT_EQ(destroy(end.cq), 0);
  EXPECT_EQ(device.counts().ack_faults, 3U);
}

TEST_F(Soft, RaisedEventsComeInOrderAndAFatalOneFailsItsQp) {
  const SoftDevice device = start();
  const End end = make_end(make_srq());
  connect(end.qp, make_end().qp);
  ASSERT_EQ(post(end.qp, {{IBV_WR_SEND, 1}}), 0);
  device.raise({{.port_num = 2}, IBV_EVENT_PORT_ERR});
  device.overrun(end.cq);
  device.raise({{.qp = end.qp}, IBV_EVENT_QP_FATAL});

  EXPECT_EQ(next_async_event(IBV_EVENT_PORT_ERR).element.port_num, 2);
  expect_async_event(IBV_EVENT_CQ_ERR);
  expect_async_event(IBV_EVENT_QP_FATAL);
  expect_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(end.qp->events_completed, 2U);
  EXPECT_EQ(state_of(end.qp), IBV_QPS_ERR);
  EXPECT_EQ(flushed_ids_of(take(end.cq, 1)), Ids{1});
}

TEST_F(Soft, AWaitingSendFailsWhenItsPeerDoes) {
  start();
  const auto [a, b] = make_pair();
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}}), 0);
  ASSERT_EQ(move_to(b.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(take(a.cq, 1)[0].status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Soft, AnAccessViolationIsReportedToThePeerToo) {
  start();
  const auto [a, b] = make_pair();
  ASSERT_EQ(post(a.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, {~std::uint64_t{3}, 8, mr->rkey}}}),
            0);
  EXPECT_EQ(take(a.cq, 1)[0].status, IBV_WC_REM_ACCESS_ERR);
  expect_async_event(IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(b.qp->events_completed, 1U);
  EXPECT_EQ(state_of(b.qp), IBV_QPS_ERR);
}

TEST_F(Soft, PostsThatAQpCannotTakeAreRefused) {
  start();
  const End fresh = make_end();
  EXPECT_EQ(post(fresh.qp, {write(1)}), EINVAL);
  EXPECT_EQ(post_receive(fresh.qp, 1), EINVAL);
  const auto [a, b] = make_pair();
  complete_one(a);
  EXPECT_EQ(post(a.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, 33)}, remote(64, 33), IBV_SEND_INLINE}}),
            EINVAL);
  EXPECT_EQ(post(a.qp, {{IBV_WR_BIND_MW}}), EINVAL);
  EXPECT_EQ(post(a.qp, std::vector<Send>(17, write(1))), ENOMEM);
  take(a.cq, 16);
  EXPECT_TRUE(stays_empty(a.cq));
}

TEST_F(Soft, ALongListCompletesInOrderOnAQpConnectedToItself) {
  start();
  ibv_cq* cq = make_cq(900);
  ibv_qp* qp = make_qp(cq, nullptr, 600);
  connect(qp, qp);
  std::vector<Send> sends;
  Ids expected;
  for (std::uint64_t id = 1; id <= 600; ++id) {
    sends.push_back(id <= 300 ? write(id) : Send{IBV_WR_SEND, id});
    expected.push_back(id);
    ASSERT_EQ(post_receive(qp, 0), 0);
  }
  ASSERT_EQ(post(qp, sends), 0);
  Ids ids = ids_of(take(cq, 900));
  std::erase(ids, 0);
  EXPECT_EQ(ids, expected);
}

TEST_F(Soft, TheNthControlCallFailsOnceAndTrafficDoesNotCount) {
  const SoftDevice device = start();
  const auto [a, b] = make_pair();
  device.fail_call(2, ENOSPC);
  complete_one(a);
  ibv_cq* cq = make_cq();
  EXPECT_EQ(destroy(cq), ENOSPC);
  EXPECT_EQ(destroy(cq), 0);
  device.fail_call(1, ENOSPC);
  device.fail_call(0, 0);
  EXPECT_EQ(verbs().resize_cq(a.cq, 8), 0);
}

TEST_F(Soft, AnyCallCanBeFailedByName) {
  const SoftDevice device = start();
  const End a = make_pair().first;
  ibv_srq* srq = make_srq();
  ibv_wc polled{};
  ibv_cq* cq = nullptr;
  ibv_async_event event{};
  const std::vector<std::pair<std::string, std::function<int()>>> calls{
      {"ibv_resize_cq", [&] { return verbs().resize_cq(a.cq, 300); }},
      {"ibv_modify_cq", [&] { return verbs().moderate_cq(a.cq, 1, 1); }},
      {"ibv_post_send", [&] { return post(a.qp, {write(1)}); }},
      {"ibv_post_recv", [&] { return post_receive(a.qp, 1); }},
      {"ibv_post_srq_recv", [&] { return post_receive(srq, 1); }},
      {"ibv_poll_cq", [&] { return -ibv_poll_cq(a.cq, 1, &polled); }},
      {"ibv_req_notify_cq", [&] { return ibv_req_notify_cq(a.cq, 0); }},
      {"ibv_get_cq_event", [&] { return verbs().get_cq_event(channel, cq); }},
      {"ibv_get_async_event", [&] { return verbs().get_async_event(context.get(), event); }},
  };
  for (const auto& [name, call] : calls) {
    device.fail_call(1, ENOSPC, name);
    make_cq();
    EXPECT_EQ(call(), ENOSPC) << name;
    EXPECT_NE(call(), ENOSPC) << name;
    ibv_poll_cq(a.cq, 1, &polled);
  }
}

TEST_F(Soft, TheArmingHookLandsAnEntryJustBeforeTheArm) {
  const SoftDevice device = start();
  ibv_cq* cq = make_cq();
  device.before_arming([&](ibv_cq* arming) {
    device.before_arming({});
    device.complete(arming, entry(1));
  });
  ibv_req_notify_cq(cq, 0);
  ibv_req_notify_cq(cq, 0);
  EXPECT_TRUE(stays_quiet(channel->fd));
  EXPECT_EQ(ids_of(take(cq, 1)), Ids{1});
  EXPECT_TRUE(stays_empty(cq));
}

TEST_F(Soft, ADeadDeviceFailsEveryCallAndItsChannelStaysReady) {
  const SoftDevice device = start();
  const auto [a, b] = make_pair();
  device.raise({{.port_num = 1}, IBV_EVENT_PORT_ERR});
  device.kill();
  device.kill();
  device.raise({{.port_num = 1}, IBV_EVENT_PORT_ACTIVE});

  expect_async_event(IBV_EVENT_PORT_ERR);
  expect_async_event(IBV_EVENT_DEVICE_FATAL);
  EXPECT_TRUE(stays_quiet(context->async_fd));
  ibv_async_event event{};
  EXPECT_EQ(verbs().get_async_event(context.get(), event), EIO);
  ibv_cq* cq = nullptr;
  EXPECT_EQ(verbs().get_cq_event(channel, cq), EIO);
  EXPECT_TRUE(becomes_readable(channel->fd));
  ibv_wc polled{};
  EXPECT_EQ(ibv_poll_cq(a.cq, 1, &polled), -EIO);
  EXPECT_EQ(ibv_req_notify_cq(a.cq, 0), EIO);
  EXPECT_EQ(post(a.qp, {write(1)}), EIO);
  EXPECT_EQ(move_to(a.qp, IBV_QPS_ERR), EIO);
  EXPECT_EQ(verbs().create_cq(context.get(), 1, nullptr, channel, 0, cq), EIO);
}

TEST_F(Soft, DeathWakesABlockedReader) {
  const SoftDevice device = start();
  set_blocking(channel->fd, true);
  ibv_cq* cq = nullptr;
  EXPECT_TRUE(blocks_until([&] { return verbs().get_cq_event(channel, cq) - EIO; },
                           [&] { device.kill(); }));
}

TEST_F(Soft, ADeadDeviceFreesItsObjectsInAnyOrder) {
  const SoftDevice device = start();
  const auto [a, b] = make_pair();
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND}}), 0);
  ibv_req_notify_cq(a.cq, 0);
  device.kill();
  EXPECT_EQ(destroy_comp_channel(std::exchange(channel, nullptr)), EIO);
  for (const End& end : {b, a}) {
    EXPECT_EQ(destroy(end.cq), EIO);
    EXPECT_EQ(destroy(end.qp), EIO);
  }
  const SoftCounts counts = device.counts();
  EXPECT_EQ((Ids{counts.open_cqs, counts.open_channels, counts.open_qps}), (Ids{0, 0, 0}));
}

TEST_F(Soft, OneChannelHoldsTheEventsOfMoreCqsThanAPipeCould) {
  const SoftDevice device = start();
  std::vector<ibv_cq*> cqs(70'000);
  for (ibv_cq*& cq : cqs) {
    cq = create_cq(context.get(), 1, this, channel, 0);
    ibv_req_notify_cq(cq, 0);
    device.complete(cq, entry(0));
  }
  while (cqs.size() > 1) {
    ASSERT_EQ(destroy_cq(cqs.back()), 0);
    cqs.pop_back();
  }
  EXPECT_EQ(next_event(), cqs[0]);
  EXPECT_TRUE(stays_quiet(channel->fd));
  ack_cq_events(cqs[0], 1);
  EXPECT_EQ(destroy_cq(cqs[0]), 0);
}

TEST_F(Soft, ACqBehavesAsABoundedQueueThroughRandomPostsPollsAndResizes) {
  start();
  ibv_cq* cq = make_cq(5);
  ibv_qp* qp = make_qp(cq);
  connect(qp, make_end().qp);
  std::mt19937 random(1);
  std::deque<std::uint64_t> model;
  for (std::uint64_t id = 0; id < 10'000;) {
    std::vector<Send> sends(1 + random() % 6);
    for (Send& send : sends) {
      send = write(++id);
      if (std::ssize(model) < cq->cqe) model.push_back(id);
    }
    ASSERT_EQ(post(qp, sends), 0);

    Entries polled(1 + random() % 8);
    const std::size_t expected = std::min(polled.size(), model.size());
    polled.resize(ibv_poll_cq(cq, static_cast<int>(polled.size()), polled.data()));
    ASSERT_EQ(polled.size(), expected);
    for (const ibv_wc& next : polled) {
      ASSERT_EQ(next.wr_id, model.front());
      model.pop_front();
    }
    if (const int depth = static_cast<int>(1 + random() % 64); depth <= 12) {
      ASSERT_EQ(verbs().resize_cq(cq, depth), depth < std::ssize(model) ? EINVAL : 0);
    }
  }
  expect_async_event(IBV_EVENT_CQ_ERR);
  EXPECT_TRUE(stays_quiet(context->async_fd));
}

TEST_F(Soft, NoEventIsLostBetweenArmingAndAPostOnAnotherThread) {
  const SoftDevice device = start();
  ibv_cq* cq = make_cq(2);
  std::atomic<bool> due = false;
  const std::jthread poster([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (int spins = 0; spins < 2'000; ++spins) {
        if (!due) continue;
        device.complete(cq, entry(0));
        due = false;
      }
      std::this_thread::yield();
    }
  });

  // The clock only caps the effort on a machine too busy to run both threads at once.
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  for (int round = 0; round < 50'000 && std::chrono::steady_clock::now() < end; ++round) {
    due = true;
    for (int delay = round % 128; delay > 0 && due;) --delay;  // Sweeps the arm across the post.
    ibv_req_notify_cq(cq, 0);
    ibv_wc polled{};
    const int found = ibv_poll_cq(cq, 1, &polled);
    await([&] { return !due; }, "the post");
    ibv_cq* woken = nullptr;
    if (verbs().get_cq_event(channel, woken) == 0) {
      ack_cq_events(cq, 1);
      take(cq, 1 - found);
    } else {
      ASSERT_EQ(found, 1) << "an entry with no event, in round " << round;
      device.complete(cq, entry(0));  // Uses up the arm.
      ack_cq_events(next_event(), 1);
      take(cq, 1);
    }
  }
}

TEST_F(Soft, ManyPostersShareOneCqAndOneSrqAndLoseNothing) {
  start();
  constexpr std::uint64_t posters = 4;
  constexpr std::uint64_t each = 1'000;
  ibv_cq* cq = make_cq(3 * posters * each);
  ibv_srq* srq = make_srq(2);
  std::vector<std::jthread> threads;
  for (std::uint64_t poster = 0; poster < posters; ++poster) {
    ibv_qp* qp = make_qp(cq, nullptr, 2 * each);
    connect(qp, make_qp(cq, srq));
    threads.emplace_back([this, qp, poster] {
      for (std::uint64_t id = poster; id < 2 * posters * each; id += 2 * posters) {
        EXPECT_EQ(post(qp, {write(id), {IBV_WR_SEND, id + posters}}), 0);
      }
    });
  }
  ASSERT_EQ(post_receive(srq, 0), 0);
  Ids seen(posters);
  sleep_and_poll(cq, 3 * posters * each, [&](const ibv_wc& polled) {
    ASSERT_EQ(polled.status, IBV_WC_SUCCESS);
    if (polled.opcode == IBV_WC_RECV) {
      EXPECT_EQ(post_receive(srq, 0), 0);
    } else {
      EXPECT_EQ(polled.wr_id / posters, seen[polled.wr_id % posters]++);
    }
  });
  EXPECT_EQ(seen, Ids(posters, 2 * each));
}

TEST_F(Soft, WhoeverPollsTheLastEntryMayDestroyEverythingAtOnce) {
  start();
  for (int round = 0; round < 200; ++round) {
    const auto [a, b] = make_pair();
    ibv_req_notify_cq(a.cq, 0);
    const std::jthread poster([this, qp = a.qp] { post(qp, {write(1)}); });
    take(a.cq, 1);
    ASSERT_EQ(destroy(a.qp), 0);
    ASSERT_EQ(destroy(a.cq), 0);
    ASSERT_EQ(destroy(b.qp), 0);
    ASSERT_EQ(destroy(b.cq), 0);
    ASSERT_EQ(destroy_comp_channel(channel), 0);
    channel = create_comp_channel(context.get());
  }
}

TEST_F(Soft, EveryRequestCompletesOnceWhenThePeerGoesAwayUnderTraffic) {
  start();
  constexpr std::uint64_t requests = 64;
  for (int round = 0; round < 150; ++round) {
    ibv_cq* cq = make_cq(requests);
    ibv_qp* qp = make_qp(cq, nullptr, requests);
    const End peer = make_end();
    connect(qp, peer.qp);
    ibv_mr* target = make_mr(64, 8, full_access);
    const std::jthread poster([this, qp, to = remote(64, 8, target)] {
      for (std::uint64_t id = 0; id < requests; ++id) {
        EXPECT_EQ(
            post(qp, {{id % 8 == 7 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, id, {local(0, 8)}, to}}), 0);
      }
    });
    for (int id = 0; id < 8; ++id) ASSERT_EQ(post_receive(peer.qp, id, {local(128, 8)}), 0);
    EXPECT_EQ(take(cq, 1)[0].wr_id, 0U);
    if (round % 3 == 0) {
      ASSERT_EQ(destroy(target), 0);
    } else {
      ASSERT_EQ(round % 3 == 1 ? destroy(peer.qp) : move_to(peer.qp, IBV_QPS_ERR), 0);
    }
    memory[64] = 'x';
    std::uint64_t expected = 1;
    for (const std::uint64_t id : ids_of(take(cq, requests - 1))) ASSERT_EQ(id, expected++);
    ASSERT_EQ(memory[64], 'x') << "a write landed after its target had gone";
  }
}

TEST(StatusTest, EveryProvidersWayOfFailingGivesTheErrnoValueAndLeavesErrnoAlone) {
  errno = EAGAIN;
  EXPECT_EQ(detail::status_of([] { return 0; }), 0);
  EXPECT_EQ(detail::status_of([] { return ENOMEM; }), ENOMEM);
  EXPECT_EQ(detail::status_of([] { return -ENOMEM; }), ENOMEM);
  EXPECT_EQ(detail::status_of([] { return errno = ENOMEM, -1; }), ENOMEM);
  EXPECT_EQ(detail::status_of([] { return -1; }), EIO);
  EXPECT_EQ(errno, EAGAIN);
}

}  // namespace
}  // namespace cqrt::testing

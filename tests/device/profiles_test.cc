// How the software device imitates providers, hangs and reuses QP numbers.

#include "runtime/soft/profiles.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <deque>
#include <random>
#include <thread>

#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "runtime/soft/qp.h"
#include "tests/device/rig.h"

namespace cqrt::testing {
namespace {

static_assert(std::is_aggregate_v<SoftOptions> && SoftOptions{}.provider.empty());

/// What one poll gives.
Ids poll_ids(ibv_cq* cq, int wanted = 64) {
  Entries entries(wanted);
  const int count = ibv_poll_cq(cq, wanted, entries.data());
  EXPECT_GE(count, 0);
  entries.resize(std::max(count, 0));
  return ids_of(entries);
}

ibv_wc entry(std::uint64_t id, std::uint32_t qp_number = 0) {
  ibv_wc made{};
  made.wr_id = id;
  made.qp_num = qp_number;
  return made;
}

void fail(const SoftDevice& device, ibv_qp* qp) {
  device.raise({.element = {.qp = qp}, .event_type = IBV_EVENT_QP_FATAL});
}

class Like : public Rig {
 protected:
  SoftDevice start_like(std::string_view name) { return start(SoftOptions::like(name)); }

  int receive(const End& end, std::uint64_t id) const {
    return post_receive(end.qp, id, {local(0, 8)});
  }

  /// A QP on `cq` that is connected to itself.
  End make_loop(ibv_cq* cq, ibv_srq* srq = nullptr) {
    ibv_qp* qp = make_qp(cq, srq);
    connect(qp, qp);
    return {cq, qp};
  }

  /// Reads every asynchronous event, and says whether one was a last-WQE event.
  [[nodiscard]] bool saw_last_wqe() const {
    bool seen = false;
    for (ibv_async_event event{}; get_async_event(context.get(), &event) == 0;) {
      seen = seen || event.event_type == IBV_EVENT_QP_LAST_WQE_REACHED;
      ack_async_event(context.get(), &event);
    }
    return seen;
  }

  /// Reads every completion event, and returns how many there were.
  [[nodiscard]] int read_events() const {
    int count = 0;
    ibv_cq* cq = nullptr;
    for (void* unused = nullptr; get_cq_event(channel, &cq, &unused) == 0; ++count) {
      ack_cq_events(cq, 1);
    }
    return count;
  }
};

enum class LastWqe : std::uint8_t { no_srq, never, after_a_failure, always };

/// What a test expects of a profile. It is written apart from the device's own table.
struct Row {
  const char* name;
  int late_post;     ///< What a post in the error state returns.
  Ids markers;       ///< Which return, of the send (1) and the receive (2).
  bool flush_event;  ///< Whether the move to the error state wakes an armed CQ.
  LastWqe last_wqe;
  int depth_for_100;
  int holds;
  bool resizes;
  bool delivers_orphans;
  std::uint64_t harm_of_a_repeated_destroy = 0;
};

std::ostream& operator<<(std::ostream& out, const Row& row) { return out << row.name; }

std::vector<Row> rows() {
  using enum LastWqe;
  // clang-format off
  return {{"",        0,       {1, 2}, true,  always,          100, 100, true,  true},
          {"bnxt_re", 0,       {1, 2}, false, after_a_failure, 200, 200, true,  false, 1},
          {"cxgb4",   -EINVAL, {},     true,  always,          110, 110, false, false},
          {"efa",     EINVAL,  {},     false, no_srq,          128, 256, false, false},
          {"erdma",   -EIO,    {},     true,  no_srq,          128, 128, false, false},
          {"hfi1",    0,       {1},    true,  always,          100, 100, true,  true},
          {"irdma",   0,       {1, 2}, true,  no_srq,          100, 200, true,  false},
          {"mana",    EINVAL,  {},     false, no_srq,          128, 128, false, false},
          {"mlx5",    0,       {1, 2}, true,  always,          127, 127, true,  false},
          {"qedr",    0,       {1, 2}, true,  never,           100, 100, false, true},
          {"rxe",     0,       {1, 2}, true,  never,           127, 127, true,  true},
          {"siw",     0,       {},     true,  never,           128, 128, false, true,  1}};
  // clang-format on
}

class Each : public Like, public ::testing::WithParamInterface<Row> {
 protected:
  const Row& row = GetParam();
  const SoftDevice device = start_like(row.name);
};

INSTANTIATE_TEST_SUITE_P(Profile, Each, ::testing::ValuesIn(rows()), [](const auto& instance) {
  return *instance.param.name != '\0' ? instance.param.name : "plain";
});

TEST_P(Each, CarriesTrafficUnderTheNameSoft) {
  const auto [a, b] = make_pair();
  ASSERT_EQ(receive(b, 1), 0);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 2, {local(8, 8)}}, write(3)}), 0);
  EXPECT_EQ(poll_ids(a.cq), (Ids{2, 3}));
  EXPECT_EQ(poll_ids(b.cq), Ids{1});
  EXPECT_STREQ(ibv_get_device_name(context->device), "soft");
  EXPECT_EQ(SoftDevice(context.get()).counts().completions, 3);
}

TEST_P(Each, RefusesReturnsOrLosesMarkers) {
  const End end = make_loop(make_cq());
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  ibv_sge buffer = local(0, 8);
  ibv_send_wr send{};
  send.wr_id = 1;
  send.send_flags = IBV_SEND_SIGNALED;
  ibv_recv_wr receive{2, nullptr, &buffer, 1};
  ibv_send_wr* refused_send = nullptr;
  ibv_recv_wr* refused_receive = nullptr;

  EXPECT_EQ(ibv_post_send(end.qp, &send, &refused_send), row.late_post);
  EXPECT_EQ(ibv_post_recv(end.qp, &receive, &refused_receive), row.late_post);

  EXPECT_EQ(refused_send, row.late_post != 0 ? &send : nullptr);
  EXPECT_EQ(refused_receive, row.late_post != 0 ? &receive : nullptr);
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(poll_ids(end.cq), row.markers);
}

TEST_P(Each, FlushesWithOrWithoutAnEvent) {
  const auto [a, b] = make_pair();
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}}), 0);
  ASSERT_EQ(receive(a, 2), 0);
  ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);

  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);

  EXPECT_EQ(read_events(), row.flush_event ? 1 : 0);
  if (row.name == std::string_view("efa")) {
    EXPECT_EQ(poll_ids(a.cq), Ids{});
  } else {
    EXPECT_EQ(flushed_ids_of(take(a.cq, 2)), (Ids{1, 2}));
    EXPECT_EQ(device.counts().completions, 2);
  }
}

TEST_P(Each, HasOrLacksSrqsAndTheLastWqeEvent) {
  ibv_device_attr limits{};
  ASSERT_EQ(verbs().query_device(context.get(), limits), 0);
  EXPECT_EQ(limits.max_srq == 0, row.last_wqe == LastWqe::no_srq);
  if (row.last_wqe == LastWqe::no_srq) {
    ibv_srq_init_attr attributes{nullptr, {8, 1, 0}};
    EXPECT_EQ(create_srq(pd, &attributes), nullptr);
    EXPECT_EQ(errno, EOPNOTSUPP);
    return;
  }
  ASSERT_EQ(move_to(make_loop(make_cq(), make_srq()).qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(saw_last_wqe(), row.last_wqe == LastWqe::always);
  fail(device, make_loop(make_cq(), make_srq()).qp);
  EXPECT_EQ(saw_last_wqe(), row.last_wqe != LastWqe::never);
}

TEST_P(Each, RoundsACqAndOverrunsItWhenItsRingsAreFull) {
  ibv_cq* cq = make_cq(100);
  EXPECT_EQ(cq->cqe, row.depth_for_100);
  for (int id = 0; id < row.holds; ++id) device.complete(cq, entry(id));
  ibv_async_event event{};
  ASSERT_EQ(get_async_event(context.get(), &event), -1);

  device.complete(cq, entry(0));

  event = next_async_event(IBV_EVENT_CQ_ERR);
  ack_async_event(context.get(), &event);
  EXPECT_EQ(poll_ids(cq, 1000).size(), row.holds);
}

TEST_P(Each, ResizesOrSaysThatItCannot) {
  ibv_cq* cq = make_cq(4);
  device.complete(cq, entry(1));
  EXPECT_EQ(verbs().resize_cq(cq, 100), row.resizes ? 0 : EOPNOTSUPP);
  EXPECT_EQ(cq->cqe == row.depth_for_100, row.resizes);
  EXPECT_EQ(poll_ids(cq), Ids{1});
  EXPECT_EQ(device.counts().harmful_calls, 0);
}

TEST_P(Each, ModeratesOnlyAsMlx5AndAnswersAQueryUnlessAsMana) {
  const End end = make_end();
  const std::string_view name = row.name;
  EXPECT_EQ(verbs().moderate_cq(end.cq, 8, 16), name == "mlx5" ? 0 : EOPNOTSUPP);
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  EXPECT_EQ(verbs().query_qp(end.qp, state, sizes), name == "mana" ? EOPNOTSUPP : 0);
  const int solicited_only = name == "efa" ? EOPNOTSUPP : 0;
  EXPECT_EQ(ibv_req_notify_cq(end.cq, 1), name == "mana" ? -EOPNOTSUPP : solicited_only);
}

TEST_P(Each, DeliversOrHidesTheEntriesOfADestroyedQpButNotOfTheNextWithItsNumber) {
  ibv_cq* cq = make_cq();
  const End doomed = make_loop(cq);
  const End other = make_loop(cq);
  const std::uint32_t number = doomed.qp->qp_num;
  ASSERT_EQ(post(other.qp, {write(1)}), 0);
  ASSERT_EQ(post(doomed.qp, {write(2)}), 0);
  ASSERT_EQ(post(other.qp, {write(3)}), 0);

  ASSERT_EQ(destroy(doomed.qp), 0);
  device.complete(cq, entry(4, number));

  const Ids expected = row.delivers_orphans ? Ids{1, 2, 3, 4} : Ids{1, 3, 4};
  EXPECT_EQ(ids_of(take(cq, expected.size())), expected);
  EXPECT_EQ(device.counts().completions, expected.size());
}

TEST_P(Each, CountsTheRepeatOfARefusedDestroyWhereThatDoesHarm) {
  const End end = make_end();
  ASSERT_EQ(destroy(end.cq), EBUSY);
  EXPECT_EQ(device.counts().harmful_calls, 0);
  ASSERT_EQ(destroy(end.cq), EBUSY);
  EXPECT_EQ(device.counts().harmful_calls, row.harm_of_a_repeated_destroy);
  ASSERT_EQ(destroy(end.qp), 0);
  ASSERT_EQ(destroy(end.cq), 0);
  EXPECT_EQ(device.counts().harmful_calls, 2 * row.harm_of_a_repeated_destroy);
}

TEST_P(Each, LeavesNothingOfAQpThatIsDestroyedDuringAHang) {
  const End end = make_loop(make_cq());
  device.hang();
  ASSERT_EQ(receive(end, 1), 0);
  ASSERT_EQ(post(end.qp, {write(2)}), 0);
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  ASSERT_EQ(destroy(end.qp), 0);
  device.resume();
  EXPECT_EQ(poll_ids(end.cq), Ids{});
}

TEST_P(Each, KeepsASurvivorsEntriesInOrderWhileOtherQpsComeAndGoAndTheDeviceHangs) {
  constexpr std::uint64_t total = 500;
  ibv_cq* cq = make_cq(2000);
  const End survivor = make_loop(cq);
  const std::uint32_t number = survivor.qp->qp_num;
  Ids seen;
  std::jthread poller([&](const std::stop_token& stop) {
    for (bool last = false, busy = true; !last || busy; std::this_thread::yield()) {
      last = stop.stop_requested();
      ibv_wc polled{};
      const int count = ibv_poll_cq(cq, 1, &polled);
      if (count == 1 && polled.qp_num == number) seen.push_back(polled.wr_id);
      busy = count != 0;
    }
  });
  Ids posted;
  for (std::uint64_t id = 0; id < total; ++id) {
    const End passing = make_loop(cq);
    if (id % 3 == 0) device.hang();
    ASSERT_EQ(post(passing.qp, {write(0)}), 0);
    ASSERT_EQ(receive(passing, 0), 0);
    ASSERT_EQ(post(survivor.qp, {write(posted.emplace_back(id))}), 0);
    ASSERT_EQ(move_to(passing.qp, IBV_QPS_ERR), 0);
    device.resume();
    ASSERT_EQ(destroy(passing.qp), 0);
  }
  poller.request_stop();
  poller.join();
  EXPECT_EQ(seen, posted);
}

TEST_F(Like, TheListOfNamesIsThatOfTheseTestsAndOfTheError) {
  std::vector<std::string_view> tested;
  std::vector<std::string> words{"'mlx6'"};
  for (const Row& row : rows()) {
    if (*row.name != '\0') words.emplace_back(tested.emplace_back(row.name));
  }
  EXPECT_EQ(soft::profile_names(), tested);
  EXPECT_TRUE(fails_with(EINVAL, words, [] { (void)SoftOptions::like("mlx6"); }));
  EXPECT_TRUE(fails_with(EINVAL, words, [] { (void)SoftDevice({.provider = "mlx6"}); }));
}

TEST_F(Like, NeitherTheOptionsNorTheDeviceKeepTheCallersText) {
  std::string name = "efa";
  const SoftOptions options = SoftOptions::like(name);
  start({.provider = name});
  name = "rxe";
  EXPECT_EQ(options.provider, "efa");
  EXPECT_EQ(soft::Device::of(context.get()).options.provider, "efa");
}

TEST_F(Like, RoundingStopsAtTheGreatestDepth) {
  SoftOptions options = SoftOptions::like("bnxt_re");
  options.max_depth = 150;
  start(options);
  EXPECT_EQ(make_cq(100)->cqe, 150);
}

TEST_F(Like, BnxtReFlushesOnlyInAPollThatTheRingDoesNotFill) {
  const SoftDevice device = start_like("bnxt_re");
  const End end = make_loop(make_cq(2));
  for (int id = 1; id <= 6; ++id) ASSERT_EQ(receive(end, id), 0);
  ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);
  fail(device, end.qp);
  EXPECT_EQ(read_events(), 0);

  for (int id = 11; id <= 13; ++id) device.complete(end.cq, entry(id));

  EXPECT_EQ(poll_ids(end.cq, 2), (Ids{11, 12}));
  EXPECT_EQ(poll_ids(end.cq, 2), (Ids{13, 1}));
  EXPECT_EQ(poll_ids(end.cq), (Ids{2, 3, 4, 5, 6}));
}

TEST_F(Like, BnxtReHasTheFlushesReadyOnceTheQpsFatalEventIsRead) {
  start_like("bnxt_re");
  const End end = make_loop(make_cq());
  ASSERT_EQ(receive(end, 1), 0);
  // As if the thread that failed the QP were preempted just after it had raised the event.
  soft::Followup unfinished(soft::Device::of(context.get()));
  soft::Qp::of(end.qp).fail(IBV_EVENT_QP_FATAL, unfinished);

  ibv_async_event event{};
  ASSERT_EQ(get_async_event(context.get(), &event), 0);
  ack_async_event(context.get(), &event);

  EXPECT_EQ(poll_ids(end.cq), Ids{1});
}

TEST_F(Like, BnxtReDropsTheFlushesOfADestroyedQpThatNobodyPolled) {
  start_like("bnxt_re");
  ibv_cq* cq = make_cq();
  const std::array ends{make_loop(cq), make_loop(cq)};
  for (const End& end : ends) {
    ASSERT_EQ(receive(end, end.qp->qp_num), 0);
    ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  }
  ASSERT_EQ(destroy(ends[0].qp), 0);
  EXPECT_EQ(poll_ids(cq), Ids{ends[1].qp->qp_num});
}

TEST_F(Like, BnxtReIsHarmedByAResizeThatTheKernelRefuses) {
  const SoftDevice device = start_like("bnxt_re");
  ibv_cq* cq = make_cq();
  EXPECT_EQ(verbs().resize_cq(cq, INT_MAX), EINVAL);
  EXPECT_EQ(device.counts().harmful_calls, 0);
  device.fail_call(1, ENOMEM, "ibv_resize_cq");
  EXPECT_EQ(verbs().resize_cq(cq, 500), ENOMEM);
  EXPECT_EQ(device.counts().harmful_calls, 1);
}

TEST_F(Like, BnxtReIsHarmedByArmingAfterARefusedDestroyButNotByPolling) {
  const SoftDevice device = start_like("bnxt_re");
  ibv_cq* cq = make_end().cq;
  ASSERT_EQ(destroy(cq), EBUSY);
  EXPECT_EQ(poll_ids(cq), Ids{});
  EXPECT_EQ(device.counts().harmful_calls, 0);
  EXPECT_EQ(ibv_req_notify_cq(cq, 0), 0);
  EXPECT_EQ(device.counts().harmful_calls, 1);
}

TEST_F(Like, Cxgb4WakesACqThatWasNotArmedWhenAQpFails) {
  const SoftDevice device = start_like("cxgb4");
  fail(device, make_loop(make_cq()).qp);
  EXPECT_EQ(read_events(), 1);
}

TEST_F(Like, EfaPostsAListUpToItsFirstUnsignalledSend) {
  start_like("efa");
  const End end = make_loop(make_cq());
  Send unsignalled = write(3);
  unsignalled.flags = 0;
  std::uint64_t refused = 0;

  EXPECT_EQ(post(end.qp, {write(1), write(2), unsignalled, write(4)}, &refused), EINVAL);
  EXPECT_EQ(refused, 3);
  EXPECT_EQ(poll_ids(end.cq), (Ids{1, 2}));

  EXPECT_EQ(post(end.qp, {write(5), {IBV_WR_BIND_MW, 6}, unsignalled}, &refused), EINVAL);
  EXPECT_EQ(refused, 6);
  EXPECT_EQ(post(end.qp, {unsignalled}, &refused), EINVAL);
  EXPECT_EQ(refused, 3);
  EXPECT_EQ(poll_ids(end.cq), Ids{5});
}

TEST_F(Like, EfaEndsOnePollForEachEntryOfADestroyedQpAndFlushesWithTheDestroy) {
  const SoftDevice device = start_like("efa");
  const End end = make_loop(make_cq());
  device.complete(end.cq, entry(1));
  ASSERT_EQ(post(end.qp, {write(2), write(3)}), 0);
  device.complete(end.cq, entry(4));
  ASSERT_EQ(receive(end, 5), 0);
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);

  ASSERT_EQ(destroy(end.qp), 0);

  EXPECT_EQ(read_events(), 1);
  ibv_wc polled{};
  EXPECT_EQ(poll_ids(end.cq), Ids{1});  // It consumes 2, and is short although more is there.
  EXPECT_EQ(ibv_poll_cq(end.cq, 1, &polled), -EINVAL);
  EXPECT_EQ(poll_ids(end.cq, 1), Ids{4});
  EXPECT_EQ(ibv_poll_cq(end.cq, 1, &polled), -EINVAL);
  EXPECT_EQ(poll_ids(end.cq), Ids{});
}

TEST_F(Like, ErdmaKeepsTheSlotsOfADestroyedQpUntilAPollSkipsThem) {
  const SoftDevice device = start_like("erdma");
  const End end = make_loop(make_cq(1));
  ASSERT_EQ(end.cq->cqe, 64);
  for (int id = 0; id < 64; ++id) ASSERT_EQ(post(end.qp, {write(id)}), 0);
  ASSERT_EQ(destroy(end.qp), 0);
  device.complete(end.cq, entry(64));
  EXPECT_EQ(poll_ids(end.cq), Ids{});
  device.complete(end.cq, entry(65));
  EXPECT_EQ(poll_ids(end.cq), Ids{65});
}

TEST_F(Like, Mlx5RemovesAQpsEntriesAtAResetWhereverTheyLieInTheRing) {
  const SoftDevice device = start_like("mlx5");
  ibv_cq* cq = make_cq(7);
  const std::array qps{make_qp(cq), make_qp(cq), make_qp(cq)};
  std::deque<ibv_wc> model;
  std::mt19937 random(1);  // NOLINT(cert-msc*): a failure must repeat.
  for (std::uint64_t id = 0; id < 5000; ++id) {
    ibv_qp* qp = qps.at(random() % qps.size());
    const auto step = random() % 8;
    if (step == 0) {
      ASSERT_EQ(move_to(qp, IBV_QPS_RESET), 0);
      std::erase_if(model, [qp](const ibv_wc& held) { return held.qp_num == qp->qp_num; });
    } else if (step > 2 && model.size() < 7) {
      device.complete(cq, model.emplace_back(entry(id, qp->qp_num)));
    } else if (!model.empty()) {
      ASSERT_EQ(poll_ids(cq, 1), Ids{model.front().wr_id});
      model.pop_front();
    }
  }
}

TEST_F(Like, Mlx5RefusesAModerationPeriodAbove4095) {
  const SoftDevice device = start_like("mlx5");
  ibv_cq* cq = make_cq();
  EXPECT_EQ(verbs().moderate_cq(cq, UINT16_MAX, 4095), 0);
  EXPECT_EQ(verbs().moderate_cq(cq, 1, 4096), EINVAL);
  EXPECT_EQ(device.settings(cq).moderation_period_us, 4095);
}

using Options = Like;

TEST_F(Options, ANewQpCanGetTheLowestFreeNumber) {
  start({.reuse_qp_numbers = true});
  ibv_cq* cq = make_cq();
  const std::array qps{make_qp(cq), make_qp(cq), make_qp(cq), make_qp(cq)};
  ASSERT_EQ(destroy(qps[0]), 0);
  ASSERT_EQ(destroy(qps[2]), 0);
  for (const unsigned number : {1, 3, 5}) EXPECT_EQ(make_qp(cq)->qp_num, number);
}

TEST_F(Options, ByDefaultAQpNumberDoesNotComeBack) {
  start();
  ASSERT_EQ(destroy(make_end().qp), 0);
  EXPECT_EQ(make_end().qp->qp_num, 2);
}

TEST_F(Options, WithoutCompletionEventsACqTakesNoChannelAndCannotBeArmed) {
  const SoftDevice device = start({.completion_events = false});
  EXPECT_EQ(create_cq(context.get(), 8, nullptr, channel, 0), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  ibv_cq* cq = create_cq(context.get(), 8, nullptr, nullptr, 0);
  ASSERT_NE(cq, nullptr);
  EXPECT_EQ(ibv_req_notify_cq(cq, 0), EOPNOTSUPP);
  device.complete(cq, entry(1));
  EXPECT_EQ(poll_ids(cq), Ids{1});
  EXPECT_EQ(destroy_cq(cq), 0);
}

using Hang = Like;

TEST_F(Hang, PostsWaitUntilTheQueueIsFullAndAreCarriedOutAtTheResume) {
  const SoftDevice device = start();
  const End end = make_loop(make_cq());
  ASSERT_EQ(post(end.qp, {write(99)}), 0);
  memory.replace(0, 8, "withheld");
  device.hang();
  Ids posted;
  for (int id = 0; id < 16; ++id) ASSERT_EQ(post(end.qp, {write(posted.emplace_back(id))}), 0);
  EXPECT_EQ(post(end.qp, {write(16)}), ENOMEM);
  EXPECT_EQ(poll_ids(end.cq), Ids{99});
  EXPECT_EQ(memory.substr(64, 8), "........");
  ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);

  device.resume();

  EXPECT_EQ(read_events(), 1);
  EXPECT_EQ(poll_ids(end.cq), posted);
  EXPECT_EQ(memory.substr(64, 8), "withheld");
}

TEST_F(Hang, AReceiveDoesNotReleaseAWaitingSend) {
  const SoftDevice device = start();
  const auto [a, b] = make_pair();
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}}), 0);
  device.hang();
  ASSERT_EQ(receive(b, 2), 0);
  EXPECT_EQ(poll_ids(b.cq), Ids{});
  device.resume();
  EXPECT_EQ(poll_ids(a.cq), Ids{1});
  EXPECT_EQ(poll_ids(b.cq), Ids{2});
}

TEST_F(Hang, FlushesMarkersAndTheLastWqeEventWaitEvenOnQpsMadeMeanwhile) {
  const SoftDevice device = start();
  device.hang();
  const End own = make_loop(make_cq());
  const End shared = make_loop(make_cq(), make_srq());
  ASSERT_EQ(post(own.qp, {write(1)}), 0);
  ASSERT_EQ(receive(own, 3), 0);
  ASSERT_EQ(move_to(own.qp, IBV_QPS_ERR), 0);
  ASSERT_EQ(post(own.qp, {write(2)}), 0);
  ASSERT_EQ(receive(own, 4), 0);
  fail(device, shared.qp);
  EXPECT_EQ(poll_ids(own.cq), Ids{});
  EXPECT_FALSE(saw_last_wqe());

  device.resume();

  EXPECT_EQ(flushed_ids_of(take(own.cq, 4)), (Ids{1, 2, 3, 4}));
  EXPECT_TRUE(saw_last_wqe());
}

TEST_F(Hang, APosterOnAnotherThreadLosesNothingAndKeepsItsOrder) {
  constexpr std::uint64_t total = 5000;
  const SoftDevice device = start();
  const End end = make_loop(make_cq(total));
  Ids posted;
  {
    const std::jthread toggler([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        device.hang();
        std::this_thread::yield();
        device.resume();
      }
    });
    for (std::uint64_t id = 0; id < total; ++id) {
      await([&] { return post(end.qp, {write(id)}) == 0; }, "room in the send queue");
      posted.push_back(id);
    }
  }
  EXPECT_EQ(poll_ids(end.cq, total), posted);
}

}  // namespace
}  // namespace cqrt::testing

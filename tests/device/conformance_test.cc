// What cqrt relies on in every device. It runs on the one that CQRT_TEST_DEVICE names, which holds
// the software device to the behaviour of real ones.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "runtime/device/open.h"
#include "tests/device/rig.h"

namespace cqrt::testing {
namespace {

std::string device_name() {
  const char* name = secure_getenv("CQRT_TEST_DEVICE");
  return name != nullptr ? name : "soft";
}

bool is_soft_roce() { return device_name().starts_with("rxe"); }

Ids sorted(Ids ids) {
  std::sort(ids.begin(), ids.end());
  return ids;
}

class Conformance : public Rig {
 protected:
  void SetUp() override {
    open(open_device(device_name()));
    std::tie(a, b) = make_pair();
  }

  /// Checks that `send` fails with `status`, fails its QP, and changes no memory.
  void expect_failure(const Send& send, ibv_wc_status status) {
    memory.replace(0, 8, "intruder");
    const std::string before = memory;
    ASSERT_EQ(post(a.qp, {send, write(99)}), 0);
    const Entries entries = take(a.cq, 2);
    EXPECT_EQ(ids_of(entries), (Ids{send.id, 99}));
    // Soft-RoCE in Linux 6.12 reports a bad local buffer as a flush.
    if (!is_soft_roce() || status != IBV_WC_LOC_PROT_ERR ||
        entries[0].status != IBV_WC_WR_FLUSH_ERR) {
      EXPECT_EQ(entries[0].status, status);
    }
    EXPECT_EQ(entries[0].qp_num, a.qp->qp_num);
    EXPECT_EQ(entries[1].status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
    EXPECT_EQ(memory, before);
  }

  /// The steps of a retirement. Soft-RoCE flushes a late receive only on the second modify.
  static void post_markers(ibv_qp* qp, std::uint64_t send_id, std::uint64_t receive_id) {
    ASSERT_EQ(move_to(qp, IBV_QPS_ERR), 0);
    ASSERT_EQ(post(qp, {{IBV_WR_RDMA_WRITE, send_id}}), 0);
    ASSERT_EQ(post_receive(qp, receive_id), 0);
    ASSERT_EQ(move_to(qp, IBV_QPS_ERR), 0);
  }

  void raise_event(const End& end) const {
    ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);
    complete_one(end);
    ASSERT_TRUE(becomes_readable(channel->fd));
  }

  /// A CQ into which a QP, now failed, has flushed more receives than fit.
  End make_overrun() {
    ibv_cq* cq = make_cq(4);
    ibv_qp* qp = make_qp(cq, nullptr, cq->cqe + 8);
    EXPECT_EQ(move_to(qp, IBV_QPS_INIT), 0);
    for (int id = 0; id < cq->cqe + 8; ++id) EXPECT_EQ(post_receive(qp, id), 0);
    EXPECT_EQ(move_to(qp, IBV_QPS_ERR), 0);
    return {cq, qp};
  }

  End a;
  End b;
};

using Opening = Conformance;

TEST_F(Opening, TheContextCarriesTheNameAndOnlyRealDevicesAreListed) {
  EXPECT_EQ(ibv_get_device_name(context->device), device_name());
  const std::vector<std::string> names = detail::list_devices();
  EXPECT_EQ(std::count(names.begin(), names.end(), device_name()), device_name() == "soft" ? 0 : 1);
}

TEST_F(Opening, AnUnknownNameGetsTheNamesThatExist) {
  std::vector<std::string> words = detail::list_devices();
  words.insert(words.end(), {"'mlx\\x1b9'", "'soft'"});
  EXPECT_TRUE(fails_with(ENODEV, words, [] { (void)open_device("mlx\0339"); }));
}

TEST_F(Opening, NoNameTakesTheFirstActiveRealDeviceAndNeverTheSoftOne) {
  const std::vector<std::string> names = detail::list_devices();
  if (names.empty()) {
    EXPECT_TRUE(fails_with(ENODEV, {"no RDMA device", "'soft'"}, [] { (void)open_device(""); }));
  } else {
    EXPECT_EQ(ibv_get_device_name(open_device("")->device), names.front());
  }
}

TEST_F(Opening, AUserWithoutAccessIsToldWhichNodeNeedsIt) {
  if (secure_getenv("CQRT_TEST_GUEST") == nullptr || !is_soft_roce()) {
    GTEST_SKIP() << "changes a device node, so it runs only in the guest";
  }
  const std::string node = std::string("/dev/infiniband/") + context->device->dev_name;
  struct stat before {};
  ASSERT_EQ(stat(node.c_str(), &before), 0);
  ASSERT_EQ(chmod(node.c_str(), 0600), 0);
  EXPECT_EQ(seteuid(65534), 0);
  EXPECT_TRUE(
      fails_with(EACCES, {"ibv_open_device", node}, [] { (void)open_device(device_name()); }));
  EXPECT_EQ(seteuid(0), 0);
  EXPECT_EQ(chmod(node.c_str(), before.st_mode), 0);
}

TEST_F(Opening, FdsAreCloseOnExecAndStartOutBlocking) {
  const auto other = open_device(device_name());
  ibv_comp_channel* fresh = create_comp_channel(other.get());
  ASSERT_NE(fresh, nullptr);
  for (const int fd : {fresh->fd, other->async_fd}) {
    EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT_EQ(fcntl(fd, F_GETFL) & O_NONBLOCK, 0);
  }
  EXPECT_EQ(destroy_comp_channel(fresh), 0);
}

TEST_F(Opening, AChannelServesOneContext) {
  const auto other = open_device(device_name());
  ibv_cq* cq = nullptr;
  EXPECT_EQ(verbs().create_cq(other.get(), 8, nullptr, channel, 0, cq), EBADF);
}

TEST_F(Opening, ADepthOrVectorBeyondTheLimitIsRefused) {
  ibv_device_attr limits{};
  ASSERT_EQ(verbs().query_device(context.get(), limits), 0);
  ibv_cq* cq = nullptr;
  EXPECT_EQ(verbs().create_cq(context.get(), limits.max_cqe + 1, nullptr, channel, 0, cq), EINVAL);
  const int vectors = context->num_comp_vectors;
  EXPECT_EQ(verbs().create_cq(context.get(), 8, nullptr, channel, vectors, cq), EINVAL);
  ASSERT_EQ(verbs().create_cq(context.get(), 8, nullptr, channel, vectors - 1, cq), 0);
  EXPECT_GE(cq->cqe, 8);
  EXPECT_EQ(verbs().destroy_cq(cq), 0);
}

TEST_F(Opening, ConnectNamesABadGidIndexAndLeavesTheQpsUsable) {
  const End c = make_end();
  const End d = make_end();
  EXPECT_TRUE(fails_with(EINVAL, {device_name(), "index 250", "leave the index out"},
                         [&] { connect(c.qp, d.qp, 250); }));
  connect(c.qp, d.qp);
  complete_one(c);
}

TEST_F(Opening, ConnectRefusesQpsThatAreConnected) {
  EXPECT_TRUE(fails_with(EINVAL, {"ibv_modify_qp", "new or reset"}, [&] { connect(a.qp, b.qp); }));
}

using Traffic = Conformance;

TEST_F(Traffic, ASendIsGatheredAndScatteredAndCompletesAtBothEnds) {
  memory.replace(0, 12, "hello..world");
  ASSERT_EQ(post_receive(b.qp, 7, {local(100, 3), local(104, 20)}), 0);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 8, {local(0, 5), local(7, 5)}}}), 0);

  const ibv_wc received = take(b.cq, 1)[0];
  EXPECT_EQ(received.wr_id, 7U);
  EXPECT_EQ(received.status, IBV_WC_SUCCESS);
  EXPECT_EQ(received.opcode, IBV_WC_RECV);
  EXPECT_EQ(received.byte_len, 10U);
  EXPECT_EQ(received.qp_num, b.qp->qp_num);
  EXPECT_EQ(received.wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_EQ(memory.substr(100, 12), "hel.loworld.");
  const ibv_wc sent = take(a.cq, 1)[0];
  EXPECT_EQ(sent.wr_id, 8U);
  EXPECT_EQ(sent.status, IBV_WC_SUCCESS);
  EXPECT_EQ(sent.opcode, IBV_WC_SEND);
  EXPECT_EQ(sent.qp_num, a.qp->qp_num);
}

TEST_F(Traffic, ImmediateDataArrivesWithASendAndWithAWrite) {
  memory.replace(0, 4, "data");
  ASSERT_EQ(post_receive(b.qp, 1), 0);
  ASSERT_EQ(post_receive(b.qp, 2), 0);
  ASSERT_EQ(post(a.qp, {{.opcode = IBV_WR_SEND_WITH_IMM, .immediate = 11},
                        {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                         .buffers = {local(0, 4)},
                         .remote = remote(100, 4),
                         .immediate = 22}}),
            0);

  const Entries received = take(b.cq, 2);
  EXPECT_EQ(received[0].opcode, IBV_WC_RECV);
  EXPECT_EQ(received[0].imm_data, 11U);
  EXPECT_EQ(received[1].opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(received[1].imm_data, 22U);
  EXPECT_EQ(received[1].byte_len, 4U);
  EXPECT_NE(received[0].wc_flags & received[1].wc_flags & IBV_WC_WITH_IMM, 0U);
  EXPECT_EQ(memory.substr(100, 5), "data.");
  EXPECT_EQ(take(a.cq, 2)[1].opcode, IBV_WC_RDMA_WRITE);
}

TEST_F(Traffic, WritesAndReadsMoveBytesInOrderUnseenByThePeer) {
  memory.replace(0, 6, "abcdef");
  ASSERT_EQ(post(a.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, 2)}, remote(100, 2)},
                        {IBV_WR_RDMA_WRITE, 2, {local(4, 2), local(2, 2)}, remote(102, 4)},
                        {IBV_WR_RDMA_READ, 3, {local(200, 1), local(202, 5)}, remote(100, 6)}}),
            0);
  const Entries entries = take(a.cq, 3);
  EXPECT_EQ(ids_of(entries), (Ids{1, 2, 3}));
  EXPECT_EQ(entries[0].opcode, IBV_WC_RDMA_WRITE);
  EXPECT_EQ(entries[1].opcode, IBV_WC_RDMA_WRITE);
  EXPECT_EQ(entries[2].opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(entries[2].byte_len, 6U);
  EXPECT_EQ(memory.substr(200, 8), "a.befcd.");
  EXPECT_TRUE(stays_empty(b.cq));
}

TEST_F(Traffic, AtomicsReturnTheValueThatTheyFound) {
  std::fill_n(memory.begin(), 8, 0);
  const auto add = IBV_WR_ATOMIC_FETCH_AND_ADD;
  const auto swap = IBV_WR_ATOMIC_CMP_AND_SWP;
  const ibv_sge word = remote(0, 8);
  ASSERT_EQ(
      post(
          a.qp,
          {{.opcode = add, .buffers = {local(8, 8)}, .remote = word, .compare_add = 5},
           {.opcode = swap, .buffers = {local(16, 8)}, .remote = word, .compare_add = 4, .swap = 6},
           {.opcode = swap,
            .buffers = {local(24, 8)},
            .remote = word,
            .compare_add = 5,
            .swap = 7}}),
      0);
  const Entries entries = take(a.cq, 3);
  EXPECT_EQ(entries[0].opcode, IBV_WC_FETCH_ADD);
  EXPECT_EQ(entries[2].opcode, IBV_WC_COMP_SWAP);
  Ids words(4);
  std::memcpy(words.data(), memory.data(), 32);
  EXPECT_EQ(words, (Ids{7, 0, 5, 5}));
}

TEST_F(Traffic, InlineDataNeedsNoKeyAndIsTakenAtThePost) {
  std::string text = "first";
  const ibv_sge unregistered{reinterpret_cast<std::uintptr_t>(text.data()), 5, 0};
  const unsigned flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  ASSERT_EQ(post(a.qp, {{IBV_WR_RDMA_WRITE, 1, {unregistered}, remote(100, 5), flags},
                        {IBV_WR_SEND, 2, {unregistered}, {}, flags}}),
            0);
  text.replace(0, 5, "later");
  ASSERT_EQ(post_receive(b.qp, 3, {local(105, 5)}), 0);
  EXPECT_EQ(take(b.cq, 1)[0].status, IBV_WC_SUCCESS);
  EXPECT_EQ(memory.substr(100, 10), "firstfirst");
}

TEST_F(Traffic, ASendWaitsForAReceiveAndHoldsBackWhatFollows) {
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}, write(2), {IBV_WR_SEND, 3}}), 0);
  ASSERT_EQ(post(a.qp, {write(4)}), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  ASSERT_EQ(post_receive(b.qp, 10), 0);
  EXPECT_EQ(ids_of(take(a.cq, 2)), (Ids{1, 2}));
  EXPECT_TRUE(stays_empty(a.cq));
  ASSERT_EQ(post_receive(b.qp, 11), 0);
  EXPECT_EQ(ids_of(take(a.cq, 2)), (Ids{3, 4}));
  EXPECT_EQ(ids_of(take(b.cq, 2)), (Ids{10, 11}));
}

TEST_F(Traffic, AnUnsignalledRequestLeavesNoEntry) {
  ASSERT_EQ(post_receive(b.qp, 0), 0);
  Send quiet = write(1);
  quiet.flags = 0;
  ASSERT_EQ(post(a.qp, {quiet, {.id = 2, .flags = 0}, write(3)}), 0);
  EXPECT_EQ(ids_of(take(a.cq, 1)), Ids{3});
  EXPECT_TRUE(stays_empty(a.cq));
}

TEST_F(Traffic, FullQueuesRefusePostsAndLoseNothing) {
  Ids accepted;
  int error = 0;
  while (accepted.size() < 128) {
    error = post(a.qp, {{IBV_WR_SEND, accepted.size()}});
    if (error != 0) break;
    accepted.push_back(accepted.size());
  }
  EXPECT_EQ(error, ENOMEM);
  EXPECT_GE(accepted.size(), 16U);
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(flushed_ids_of(take(a.cq, accepted.size())), accepted);

  const End c = make_end();
  ASSERT_EQ(move_to(c.qp, IBV_QPS_INIT), 0);
  unsigned receives = 0;
  while (receives < 128 && (error = post_receive(c.qp, receives)) == 0) ++receives;
  EXPECT_EQ(error, ENOMEM);
  EXPECT_GE(receives, 16U);
}

TEST_F(Traffic, AListStopsAtTheRequestThatIsRefused) {
  Send too_wide = write(2);
  too_wide.buffers.assign(200, local(0, 1));
  std::uint64_t refused = 0;
  EXPECT_NE(post(a.qp, {write(1), too_wide, write(3)}, &refused), 0);
  EXPECT_EQ(refused, 2U);
  ASSERT_EQ(post(a.qp, {write(4)}), 0);
  EXPECT_EQ(ids_of(take(a.cq, 2)), (Ids{1, 4}));
}

TEST_F(Traffic, QpsOnOneSrqTakeItsReceivesInTurn) {
  ibv_srq* srq = make_srq();
  const End first = make_end(srq);
  const End second = make_end(srq);
  const End c = make_end();
  const End d = make_end();
  connect(c.qp, first.qp);
  connect(d.qp, second.qp);
  ASSERT_EQ(post_receive(srq, 1, {local(100, 8)}), 0);
  ASSERT_EQ(post(d.qp, {{IBV_WR_SEND, 0, {local(0, 8)}}}), 0);
  EXPECT_EQ(ids_of(take(second.cq, 1)), Ids{1});
  ASSERT_EQ(post(c.qp, {{IBV_WR_SEND}}), 0);
  ASSERT_EQ(post_receive(srq, 2), 0);
  const ibv_wc entry = take(first.cq, 1)[0];
  EXPECT_EQ(entry.wr_id, 2U);
  EXPECT_EQ(entry.qp_num, first.qp->qp_num);
}

using Protection = Conformance;

TEST_F(Protection, ALocalBufferBeyondItsRegionFails) {
  const ibv_mr* small = make_mr(0, 8, full_access);
  expect_failure({IBV_WR_RDMA_WRITE, 1, {local(0, 9, small)}, remote(100, 9)}, IBV_WC_LOC_PROT_ERR);
}

TEST_F(Protection, AWriteBeyondItsRegionFailsEvenAfterOneWithinIt) {
  const ibv_mr* small = make_mr(100, 8, full_access);
  ASSERT_EQ(post(a.qp, {{IBV_WR_RDMA_WRITE, 0, {local(0, 8)}, remote(100, 8, small)}}), 0);
  ASSERT_EQ(take(a.cq, 1)[0].status, IBV_WC_SUCCESS);
  expect_failure({IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, remote(101, 8, small)},
                 IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Protection, AReadBeforeItsRegionFails) {
  const ibv_mr* small = make_mr(1, 64, full_access);
  expect_failure({IBV_WR_RDMA_READ, 1, {local(100, 8)}, remote(0, 8, small)},
                 IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Protection, AWriteToARegionThatOnlyAllowsReadsFails) {
  const ibv_mr* readable = make_mr(100, 8, IBV_ACCESS_REMOTE_READ);
  expect_failure({IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, remote(100, 8, readable)},
                 IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Protection, AKeyStopsWorkingWithItsRegion) {
  ibv_mr* region = make_mr(100, 8, full_access);
  const Send send{IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, remote(100, 8, region)};
  ASSERT_EQ(post(a.qp, {send}), 0);
  ASSERT_EQ(take(a.cq, 1)[0].status, IBV_WC_SUCCESS);
  ASSERT_EQ(destroy(region), 0);
  make_mr(100, 8, full_access);
  expect_failure(send, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Protection, ASendLongerThanItsReceiveFailsBothEnds) {
  ASSERT_EQ(post_receive(b.qp, 1, {local(100, 4)}), 0);
  ASSERT_EQ(post_receive(b.qp, 2), 0);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 3, {local(0, 8)}}}), 0);
  const Entries received = take(b.cq, 2);
  EXPECT_EQ(ids_of(received), (Ids{1, 2}));
  EXPECT_NE(received[0].status, IBV_WC_SUCCESS);
  EXPECT_EQ(received[1].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_NE(take(a.cq, 1)[0].status, IBV_WC_SUCCESS);
  EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
  EXPECT_EQ(state_of(b.qp), IBV_QPS_ERR);
}

TEST_F(Protection, ARequestToAPeerThatIsGoneRunsOutOfRetriesOrIsFlushed) {
  ASSERT_EQ(destroy(b.qp), 0);
  if (!is_soft_roce()) return expect_failure(write(1), IBV_WC_RETRY_EXC_ERR);
  // Soft-RoCE never gives up with the retry count that connect() sets.
  ASSERT_EQ(post(a.qp, {write(1)}), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(flushed_ids_of(take(a.cq, 1)), Ids{1});
}

using Events = Conformance;

TEST_F(Events, AnUnarmedCqRaisesNoneAndEmptyFdsSayTryAgain) {
  complete_one(a);
  EXPECT_TRUE(stays_quiet(channel->fd));
  ibv_cq* cq = nullptr;
  EXPECT_EQ(verbs().get_cq_event(channel, cq), EAGAIN);
  ibv_async_event event{};
  EXPECT_EQ(verbs().get_async_event(context.get(), event), EAGAIN);
  void* cq_context = nullptr;
  errno = 0;
  EXPECT_EQ(get_cq_event(channel, &cq, &cq_context), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Events, ArmingIsOneShotHoweverOftenItIsDone) {
  ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);
  raise_event(a);
  EXPECT_EQ(next_event(), a.cq);
  ack_cq_events(a.cq, 1);
  complete_one(a);
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Events, EachNamesItsCqAndOneCallAcksMany) {
  for (const End& end : {a, b, a, a, b}) {
    raise_event(end);
    EXPECT_EQ(next_event(), end.cq);
  }
  ack_cq_events(a.cq, 3);
  ack_cq_events(b.cq, 2);
  EXPECT_EQ(a.cq->comp_events_completed, 3U);
  EXPECT_EQ(b.cq->comp_events_completed, 2U);
}

TEST_F(Events, AnEntryThatCameBeforeTheArmIsFoundByThePollAfterIt) {
  ASSERT_EQ(post_receive(b.qp, 1), 0);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND}}), 0);
  take(a.cq, 1);
  ASSERT_EQ(ibv_req_notify_cq(b.cq, 0), 0);
  EXPECT_EQ(ids_of(take(b.cq, 1)), Ids{1});
  // Whether the arm fired at once or not, there is an event by the next entry.
  complete_one(b);
  EXPECT_EQ(next_event(), b.cq);
  ack_cq_events(b.cq, 1);
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Events, ABlockingReadWaitsForOne) {
  set_blocking(channel->fd, true);
  ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);
  ibv_cq* cq = nullptr;
  EXPECT_TRUE(
      blocks_until([&] { return verbs().get_cq_event(channel, cq); }, [&] { complete_one(a); }));
  ASSERT_EQ(cq, a.cq);
  ack_cq_events(cq, 1);
}

TEST_F(Events, SolicitedOnlyArmingWaitsForASolicitedReceive) {
  ASSERT_EQ(ibv_req_notify_cq(b.cq, 1), 0);
  ASSERT_EQ(post_receive(b.qp, 1), 0);
  ASSERT_EQ(post_receive(b.qp, 2), 0);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND}}), 0);
  take(b.cq, 1);
  EXPECT_TRUE(stays_quiet(channel->fd));
  ASSERT_EQ(post(a.qp, {{.flags = IBV_SEND_SOLICITED}}), 0);
  EXPECT_EQ(next_event(), b.cq);
  ack_cq_events(b.cq, 1);
}

TEST_F(Events, AFlushWakesACqThatIsArmedForEverything) {
  ASSERT_EQ(post_receive(a.qp, 1), 0);
  ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(next_event(), a.cq);
  ack_cq_events(a.cq, 1);
}

using Capacity = Conformance;

TEST_F(Capacity, AnOverrunKeepsTheOldestEntriesAndRaisesCqErr) {
  const End end = make_overrun();
  ibv_async_event event = next_async_event(IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, end.cq);
  ack_async_event(context.get(), &event);
  EXPECT_EQ(end.cq->async_events_completed, 1U);
  if (device_name() != "soft" && !is_soft_roce()) return;  // An adapter's CQ may now be unusable.

  ASSERT_EQ(destroy(end.qp), 0);  // So that the flush is over before there is room again.
  Ids oldest(end.cq->cqe);
  std::iota(oldest.begin(), oldest.end(), 0);
  EXPECT_EQ(ids_of(take(end.cq, oldest.size())), oldest);
  EXPECT_TRUE(stays_empty(end.cq));
  EXPECT_EQ(ibv_req_notify_cq(end.cq, 0), 0);
}

TEST_F(Capacity, AResizeKeepsTheEntriesAndRefusesToDropAny) {
  for (std::uint64_t id = 0; id < 10; ++id) ASSERT_EQ(post_receive(b.qp, id), 0);
  ASSERT_EQ(post(a.qp, std::vector<Send>(10)), 0);
  take(a.cq, 10);
  const int error = verbs().resize_cq(b.cq, 1000);
  if (error == EOPNOTSUPP) GTEST_SKIP() << "the device cannot resize";
  ASSERT_EQ(error, 0);
  EXPECT_GE(b.cq->cqe, 1000);
  if (device_name() == "soft" || is_soft_roce()) {
    EXPECT_EQ(verbs().resize_cq(b.cq, 2), EINVAL);
  }
  EXPECT_EQ(ids_of(take(b.cq, 10)), (Ids{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
}

TEST_F(Capacity, AResizedCqStaysArmed) {
  ASSERT_EQ(ibv_req_notify_cq(a.cq, 0), 0);
  const int error = verbs().resize_cq(a.cq, 1000);
  if (error == EOPNOTSUPP) GTEST_SKIP() << "the device cannot resize";
  ASSERT_EQ(error, 0);
  complete_one(a);
  EXPECT_EQ(next_event(), a.cq);
  ack_cq_events(a.cq, 1);
}

TEST_F(Capacity, ModerationIsAcceptedOrSaidToBeUnsupported) {
  const int error = verbs().moderate_cq(a.cq, 4, 10);
  EXPECT_TRUE(error == 0 || error == EOPNOTSUPP) << error;
  raise_event(a);
}

using Draining = Conformance;

TEST_F(Draining, TheErrorStateFlushesSendsUnsignalledTooAndReceives) {
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}, {.id = 2, .flags = 0}}), 0);
  ASSERT_EQ(post_receive(a.qp, 3), 0);
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  const Entries entries = take(a.cq, 3);
  EXPECT_EQ(sorted(flushed_ids_of(entries)), (Ids{1, 2, 3}));
  for (const ibv_wc& entry : entries) EXPECT_EQ(entry.qp_num, a.qp->qp_num);
  EXPECT_EQ(state_of(a.qp), IBV_QPS_ERR);
}

TEST_F(Draining, EachMarkerComesAfterAllThatWasPostedToItsQueue) {
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}, {.id = 2, .flags = 0}}), 0);
  ASSERT_EQ(post_receive(a.qp, 11), 0);
  ASSERT_EQ(post_receive(a.qp, 12), 0);
  post_markers(a.qp, 3, 13);
  Ids ids = flushed_ids_of(take(a.cq, 6));
  std::stable_partition(ids.begin(), ids.end(), [](std::uint64_t id) { return id < 10; });
  EXPECT_EQ(ids, (Ids{1, 2, 3, 11, 12, 13}));
  EXPECT_TRUE(stays_empty(a.cq));
}

TEST_F(Draining, MarkersCompleteOnAQpThatHadFailed) {
  expect_failure({IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, remote(4095, 8)}, IBV_WC_REM_ACCESS_ERR);
  post_markers(a.qp, 2, 3);
  EXPECT_EQ(sorted(flushed_ids_of(take(a.cq, 2))), (Ids{2, 3}));
}

TEST_F(Draining, MarkersCompleteOnAQpThatWasNeverConnected) {
  const End end = make_end();
  ASSERT_EQ(move_to(end.qp, IBV_QPS_INIT), 0);
  ASSERT_EQ(post_receive(end.qp, 1), 0);
  post_markers(end.qp, 2, 3);
  EXPECT_EQ(sorted(flushed_ids_of(take(end.cq, 3))), (Ids{1, 2, 3}));
}

TEST_F(Draining, AQpInResetCannotEnterTheErrorState) {
  const End end = make_end();
  EXPECT_EQ(move_to(end.qp, IBV_QPS_ERR), EINVAL);
  EXPECT_EQ(state_of(end.qp), IBV_QPS_RESET);
}

TEST_F(Draining, AQueryGivesQueueSizesThatCoverWhatWasAskedFor) {
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  ASSERT_EQ(verbs().query_qp(make_qp(make_cq(256), nullptr, 40), state, sizes), 0);
  EXPECT_GE(sizes.max_send_wr, 40U);
  EXPECT_GE(sizes.max_recv_wr, 40U);
}

TEST_F(Draining, AChangeOfStateNeedsItsAttributes) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  EXPECT_EQ(modify_qp(make_end().qp, &attributes, IBV_QP_STATE), EINVAL);
}

TEST_F(Draining, ResetDropsRequestsAndTheQpCanConnectAgain) {
  ASSERT_EQ(post_receive(a.qp, 1), 0);
  ASSERT_EQ(move_to(a.qp, IBV_QPS_RESET), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  const End c = make_end();
  connect(a.qp, c.qp);
  ASSERT_EQ(post_receive(a.qp, 2), 0);
  ASSERT_EQ(post(c.qp, {{IBV_WR_SEND}}), 0);
  EXPECT_EQ(ids_of(take(a.cq, 1)), Ids{2});
}

TEST_F(Draining, AFailedQpLeavesTheReceivesOfItsSrqToTheOthers) {
  ibv_srq* srq = make_srq();
  const End failed = make_end(srq);
  const End healthy = make_end(srq);
  const End c = make_end();
  connect(failed.qp, make_end().qp);
  connect(healthy.qp, c.qp);
  ASSERT_EQ(post_receive(srq, 1), 0);
  ASSERT_EQ(move_to(failed.qp, IBV_QPS_ERR), 0);
  EXPECT_TRUE(stays_empty(failed.cq));
  ASSERT_EQ(post(c.qp, {{IBV_WR_SEND}}), 0);
  EXPECT_EQ(ids_of(take(healthy.cq, 1)), Ids{1});
}

using Destroying = Conformance;

TEST_F(Destroying, WhatIsInUseIsBusyAndKeepsWorking) {
  EXPECT_EQ(destroy(a.cq), EBUSY);
  EXPECT_EQ(destroy_comp_channel(channel), EBUSY);
  EXPECT_EQ(dealloc_pd(pd), EBUSY);
  raise_event(a);
}

TEST_F(Destroying, ACqWaitsForTheAckOfAnEventThatWasRead) {
  raise_event(a);
  ASSERT_EQ(next_event(), a.cq);
  ASSERT_EQ(destroy(a.qp), 0);
  EXPECT_TRUE(blocks_until([&] { return destroy(a.cq); }, [&] { ack_cq_events(a.cq, 1); }));
}

TEST_F(Destroying, ACqWaitsForTheAckOfItsOverrun) {
  const End end = make_overrun();
  ibv_async_event event = next_async_event(IBV_EVENT_CQ_ERR);
  ASSERT_EQ(destroy(end.qp), 0);
  EXPECT_TRUE(blocks_until([&] { return destroy(end.cq); },
                           [&] { ack_async_event(context.get(), &event); }));
}

TEST_F(Destroying, AQpOnAnSrqRaisesLastWqeReachedAndWaitsForItsAck) {
  const End end = make_end(make_srq());
  connect(end.qp, make_end().qp);
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  if (is_soft_roce() && stays_quiet(context->async_fd)) GTEST_SKIP() << "old kernels raise none";
  ibv_async_event event = next_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(event.element.qp, end.qp);
  EXPECT_EQ(end.qp->events_completed, 0U);
  EXPECT_TRUE(blocks_until([&] { return destroy(end.qp); },
                           [&] { ack_async_event(context.get(), &event); }));
}

TEST_F(Destroying, UnreadEventsVanishWithTheirCqAndNoOthers) {
  set_blocking(channel->fd, true);
  raise_event(a);
  raise_event(b);
  raise_event(a);
  ASSERT_EQ(destroy(a.qp), 0);
  ASSERT_EQ(destroy(a.cq), 0);
  EXPECT_EQ(next_event(), b.cq);
  ack_cq_events(b.cq, 1);
  EXPECT_TRUE(stays_quiet(channel->fd));
}

TEST_F(Destroying, AnUnreadAsyncEventVanishesWithItsCq) {
  const End end = make_overrun();
  ASSERT_TRUE(becomes_readable(context->async_fd));
  ASSERT_EQ(destroy(end.qp), 0);
  ASSERT_EQ(destroy(end.cq), 0);
  EXPECT_TRUE(stays_quiet(context->async_fd));
}

TEST_F(Destroying, AQpTakesItsRequestsWithIt) {
  ASSERT_EQ(post_receive(a.qp, 1), 0);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 2}}), 0);
  ASSERT_EQ(destroy(a.qp), 0);
  EXPECT_TRUE(stays_empty(a.cq));
}

}  // namespace
}  // namespace cqrt::testing

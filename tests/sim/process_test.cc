// Peers in other processes.

#include <atomic>
#include <cstring>

#include "tests/sim/child.h"
#include "tests/sim/sim_rig.h"

// The children start threads, which ThreadSanitizer would refuse. The parent's are idle then.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_options() { return "die_after_fork=0"; }

namespace cqrt::testing {
namespace {

struct Card {
  std::uint32_t qp_number;
  ibv_sge memory;
};

/// Both ends call this. It returns once both are connected.
Card meet(const Child& other, const SimRig& rig, const End& end) {
  other.tell(Card{end.qp->qp_num, rig.remote(0, SimRig::large)});
  const auto card = other.hear<Card>();
  bring_up(end.qp, card.qp_number);
  other.tell(0);
  other.hear<int>();
  return card;
}

/// A child that connects, and then does `next`.
Child start_peer(const std::function<void(const Child&, SimRig&, const End&)>& next) {
  return Child([&](const Child& parent) {
    OtherRig rig;
    const End end = rig.make_end();
    meet(parent, rig, end);
    next(parent, rig, end);
    parent.hear<int>();
  });
}

void do_nothing(const Child& /*parent*/, SimRig& /*rig*/, const End& /*end*/) {}

class Processes : public SimRig {
 protected:
  void SetUp() override {
    SimRig::SetUp();
    end = make_end();
  }

  End end;
};

TEST_F(Processes, OneSidedRequestsCompleteWhileTheirTargetSleeps) {
  const Child peer = start_peer(do_nothing);
  const ibv_sge target = meet(peer, *this, end).memory;
  const std::string data = fill(0, large);
  const ibv_sge word{target.addr, 8, target.lkey};
  ASSERT_EQ(post(end.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, large)}, target},
                          {IBV_WR_RDMA_READ, 2, {local(large, large)}, target},
                          {IBV_WR_ATOMIC_FETCH_AND_ADD, 3, {local(2 * large, 8)}, word}}),
            0);
  EXPECT_EQ(statuses_of(take(end.cq, 3)), Statuses(3, IBV_WC_SUCCESS));
  EXPECT_TRUE(memory.substr(large, large + 8) == data + data.substr(0, 8));
}

TEST_F(Processes, AWriteLandsWhileItsTargetSpinsOnTheLastByte) {
  const Child peer = start_peer([](const Child& parent, SimRig& rig, const End& own) {
    ibv_wc entry{};
    for (int poll = 0; poll < 100; ++poll) ibv_poll_cq(own.cq, 1, &entry);
    while (std::atomic_ref(rig.memory[large - 1]) == '.') {
    }
    parent.tell(rig.memory.find('.'));
  });
  const ibv_sge target = meet(peer, *this, end).memory;
  memory.replace(0, large, large, 'x');
  ASSERT_EQ(post(end.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, large)}, target}}), 0);
  EXPECT_EQ(peer.hear<std::size_t>(), large);
}

TEST_F(Processes, ManyLongReadsNeverStallWhenTheAnswersFillTheWire) {
  const Child peer = start_peer(do_nothing);
  const ibv_sge target = meet(peer, *this, end).memory;
  const Send read{IBV_WR_RDMA_READ, 0, {local(0, 70'000)}, target};
  for (int round = 0; round < 25; ++round) {
    ASSERT_EQ(post(end.qp, std::vector<Send>(16, read)), 0);
    ASSERT_EQ(statuses_of(take(end.cq, 16)), Statuses(16, IBV_WC_SUCCESS));
  }
}

TEST_F(Processes, APeerThatIsKilledMidTransferGivesRetryExceededAndThenFlushes) {
  Child peer = start_peer(do_nothing);
  const ibv_sge target = meet(peer, *this, end).memory;
  ASSERT_EQ(post_receive(end.qp, 3), 0);
  ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);
  peer.stop();
  ASSERT_EQ(post(end.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, large)}, target}, {IBV_WR_SEND, 2}}), 0);
  peer.kill();
  ibv_ack_cq_events(next_event(), 1);
  const Entries entries = take(end.cq, 3);
  EXPECT_EQ(ids_of(entries), (Ids{1, 2, 3}));
  EXPECT_EQ(statuses_of(entries),
            (Statuses{IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR}));
}

TEST_F(Processes, ASendSucceedsThoughItsReceiverExitsAtOnce) {
  const Child peer = start_peer([](const Child& /*parent*/, SimRig& /*rig*/, const End& own) {
    post_receive(own.qp, 0);
    take(own.cq, 1);
    _exit(0);
  });
  meet(peer, *this, end);
  ASSERT_EQ(post(end.qp, {{IBV_WR_SEND, 1}}), 0);
  EXPECT_EQ(take(end.cq, 1)[0].status, IBV_WC_SUCCESS);
}

TEST_F(Processes, APeersChildDoesNotHideItsDeath) {
  Child peer = start_peer([](const Child& parent, SimRig& /*rig*/, const End& /*own*/) {
    if (fork() != 0) return;
    parent.tell(0);
    // It outlives the peer, until the test closes their socket.
    EXPECT_THROW(parent.hear<int>(), std::runtime_error);
    _exit(0);
  });
  const ibv_sge target = meet(peer, *this, end).memory;
  peer.hear<int>();
  peer.kill();
  ASSERT_EQ(post(end.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, target}}), 0);
  EXPECT_EQ(take(end.cq, 1)[0].status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Processes, AChildCanMakeNewQpsOnAContextThatItInherited) {
  const Child peer([this](const Child& parent) { meet(parent, *this, make_end()); });
  const ibv_sge target = meet(peer, *this, end).memory;
  ASSERT_EQ(post(end.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, 8)}, target}}), 0);
  EXPECT_EQ(take(end.cq, 1)[0].status, IBV_WC_SUCCESS);
}

TEST_F(Processes, AQpThatAChildInheritedFailsThereAndWorksOnInTheParent) {
  const End own = make_pair().first;
  const Child child([&](const Child& parent) {
    post(own.qp, {write(1)});
    parent.tell(take(own.cq, 1)[0].status);
  });
  EXPECT_EQ(child.hear<ibv_wc_status>(), IBV_WC_RETRY_EXC_ERR);
  complete_one(own);
}

TEST_F(Processes, AnotherUserCannotReachAQp) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const Child peer([](const Child& parent) {
    if (setuid(65534) != 0) return parent.tell(false);
    parent.tell(true);
    OtherRig rig;
    const End own = rig.make_end();
    rig.fill(0, 8);
    post(own.qp, {{IBV_WR_RDMA_WRITE, 1, {rig.local(0, 8)}, meet(parent, rig, own).memory}});
    parent.tell(take(own.cq, 1)[0].status);
  });
  if (!peer.hear<bool>()) GTEST_SKIP() << "there is no other user here";
  meet(peer, *this, end);
  EXPECT_EQ(peer.hear<ibv_wc_status>(), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(memory.substr(0, 8), "........");
}

}  // namespace
}  // namespace cqrt::testing

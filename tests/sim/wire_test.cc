// What the wire adds to the software device. The conformance suite runs on it too.

#include <cqrt/runtime.h>
#include <cqrt/sim.h>
#include <sys/mman.h>

#include <cstdlib>
#include <random>
#include <set>
#include <thread>

#include "runtime/device/provider.h"
#include "sim/fabric/environment.h"
#include "tests/sim/sim_rig.h"

namespace cqrt::testing {
namespace {

using namespace std::chrono_literals;

constexpr auto success = IBV_WC_SUCCESS;
constexpr auto flushed = IBV_WC_WR_FLUSH_ERR;

/// Sets a variable for the contexts that are opened meanwhile.
class Setting {
 public:
  // NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment.
  Setting(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { unsetenv(name_); }
  // NOLINTEND(concurrency-mt-unsafe)

 private:
  const char* name_;
};

/// `a` is on the fixture's context, and `b` on another.
class Wire : public SimRig {
 protected:
  void SetUp() override {
    SimRig::SetUp();
    a = make_end();
    b = other.make_end();
  }

  void connect_ends(const Terms& of_a = {}) const {
    bring_up(a.qp, b.qp->qp_num, of_a);
    bring_up(b.qp, a.qp->qp_num);
  }

  [[nodiscard]] Send write_across(std::uint64_t id) const {
    return {IBV_WR_RDMA_WRITE, id, {local(0, 8)}, other.remote(64, 8)};
  }

  OtherRig other;
  End a;
  End b;
};

TEST_F(Wire, MessagesLongerThanItsRingsArriveWholeAcrossUnevenBuffers) {
  connect_ends();
  const std::string data = fill(0, large);
  const std::vector<ibv_sge> pieces{local(0, 40'001), local(40'001, 0),
                                    local(40'001, large - 40'001)};
  ASSERT_EQ(post_receive(b.qp, 1, {other.local(0, 7), other.local(7, large)}), 0);
  ASSERT_EQ(post_receive(b.qp, 2), 0);
  const ibv_sge target = other.remote(2 * large, large);
  ASSERT_EQ(
      post(a.qp, {{IBV_WR_SEND, 3, pieces},
                  {IBV_WR_RDMA_WRITE_WITH_IMM, 4, pieces, target},
                  {IBV_WR_RDMA_READ, 5, {local(large, 5), local(large + 5, large - 5)}, target}}),
      0);

  EXPECT_EQ(statuses_of(take(a.cq, 3)), Statuses(3, success));
  for (const ibv_wc& entry : take(b.cq, 2)) EXPECT_EQ(entry.byte_len, large);
  EXPECT_TRUE(other.memory.substr(0, large + 1) == data + '.');
  EXPECT_TRUE(memory.substr(large, large + 1) == data + '.');
}

TEST_F(Wire, ALongWriteThatEndsOutOfBoundsChangesNothing) {
  connect_ends();
  fill(0, large);
  const std::string before = other.memory;
  const ibv_sge target = other.remote(3 * large + 1, large);
  ASSERT_EQ(post(a.qp, {{IBV_WR_RDMA_WRITE, 1, {local(0, large)}, target}}), 0);
  EXPECT_EQ(take(a.cq, 1)[0].status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(other.memory == before);
}

TEST_F(Wire, ATargetWithoutTheRightFailsAndRaisesAnEvent) {
  const auto [c, d] = std::pair(make_end(), make_end());
  bring_up(c.qp, d.qp->qp_num);
  bring_up(d.qp, c.qp->qp_num, {.access = IBV_ACCESS_REMOTE_READ});
  ASSERT_EQ(post(c.qp, {write(1)}), 0);
  EXPECT_EQ(take(c.cq, 1)[0].status, IBV_WC_REM_ACCESS_ERR);
  ibv_async_event event = next_async_event(IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, d.qp);
  ibv_ack_async_event(&event);
}

TEST_F(Wire, ALocalFaultCompletesAfterTheRequestsBeforeIt) {
  connect_ends();
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}, {IBV_WR_SEND, 2, {{1, 1, 1234}}}, write_across(3)}), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  ASSERT_EQ(post_receive(b.qp, 0), 0);
  EXPECT_EQ(statuses_of(take(a.cq, 3)), (Statuses{success, IBV_WC_LOC_PROT_ERR, flushed}));
}

TEST_F(Wire, AFencedRequestSendsWhatTheReadBeforeItFetched) {
  connect_ends();
  const std::string data = other.fill(0, 8);
  Send copy = write_across(2);
  copy.flags |= IBV_SEND_FENCE;
  ASSERT_EQ(post(a.qp, {{IBV_WR_RDMA_READ, 1, {local(0, 8)}, other.remote(0, 8)}, copy}), 0);
  take(a.cq, 2);
  EXPECT_EQ(other.memory.substr(64, 8), data);
}

TEST_F(Wire, AQpThatWaitsForAReceiveHoldsUpNoOther) {
  connect_ends();
  const auto [c, d] = std::pair(make_end(), other.make_end());
  connect(c.qp, d.qp);
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1, {local(0, large)}}}), 0);
  ASSERT_EQ(post(c.qp, {write_across(2)}), 0);
  EXPECT_EQ(take(c.cq, 1)[0].status, success);
  ASSERT_EQ(post_receive(b.qp, 3, {other.local(0, large)}), 0);
  EXPECT_EQ(take(a.cq, 1)[0].status, success);
}

TEST_F(Wire, ASendRunsOutOfRnrRetriesUnlessItHasSeven) {
  connect_ends({.rnr_retry = 3});
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}, write_across(2)}), 0);
  EXPECT_EQ(statuses_of(take(a.cq, 2)), (Statuses{IBV_WC_RNR_RETRY_EXC_ERR, flushed}));
}

TEST_F(Wire, ASendThatWaitsForAReceiveFailsWhenItsPeerDoes) {
  connect_ends();
  ASSERT_EQ(post(a.qp, {{IBV_WR_SEND, 1}}), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  ASSERT_EQ(move_to(b.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(take(a.cq, 1)[0].status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Wire, ARequestIsRetriedUntilItsPeerIsReady) {
  bring_up(a.qp, b.qp->qp_num);
  ASSERT_EQ(post(a.qp, {write_across(1)}), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  bring_up(b.qp, a.qp->qp_num);
  EXPECT_EQ(take(a.cq, 1)[0].status, success);
}

TEST_F(Wire, AWrongPsnLidOrPeerRunsOutOfRetries) {
  for (const int wrong : {0, 1, 2}) {
    const auto [c, d] = std::pair(make_end(), other.make_end());
    bring_up(c.qp, d.qp->qp_num,
             {.lid = static_cast<std::uint16_t>(wrong == 0 ? 2 : 1),
              .send_psn = wrong == 1 ? 7U : 0U,
              .timeout = 10});
    bring_up(d.qp, wrong == 2 ? a.qp->qp_num : c.qp->qp_num);
    ASSERT_EQ(post(c.qp, {write_across(1)}), 0);
    EXPECT_EQ(take(c.cq, 1)[0].status, IBV_WC_RETRY_EXC_ERR) << wrong;
  }
}

TEST_F(Wire, QpsConnectByGidToo) {
  connect(a.qp, b.qp, 0);
  ASSERT_EQ(post(a.qp, {write_across(1)}), 0);
  EXPECT_EQ(take(a.cq, 1)[0].status, success);
}

TEST_F(Wire, ASendCompletesBeforeTheReplyToItArrives) {
  connect_ends();
  constexpr int rounds = 500;
  std::thread echo([this] {
    for (int round = 0; round < rounds; ++round) {
      post_receive(b.qp, 0);
      take(b.cq, 1);
      post(b.qp, {{.flags = 0}});
    }
  });
  for (int round = 0; round < rounds; ++round) {
    post_receive(a.qp, 2);
    post(a.qp, {{IBV_WR_SEND, 1}});
    EXPECT_EQ(ids_of(take(a.cq, 2)), (Ids{1, 2}));
  }
  echo.join();
}

TEST_F(Wire, ASendThatWasDeliveredIsNotFlushedByALaterChangeOfState) {
  for (int round = 0; round < 20; ++round) {
    const auto [c, d] = std::pair(make_end(), other.make_end());
    connect(c.qp, d.qp);
    ASSERT_EQ(post_receive(d.qp, 0), 0);
    ibv_wc entry{};
    // So that its context counts as polling, and is not woken for the answer.
    for (int poll = 0; poll < 2000; ++poll) ibv_poll_cq(c.cq, 1, &entry);
    ASSERT_EQ(post(c.qp, {{IBV_WR_SEND, 1}}), 0);
    take(d.cq, 1);
    ASSERT_EQ(move_to(c.qp, IBV_QPS_ERR), 0);
    ASSERT_EQ(take(c.cq, 1)[0].status, success);
  }
}

TEST_F(Wire, AHeldQpNeitherSendsNorTakesAndThenLosesNothing) {
  connect_ends({.rnr_retry = 0});
  for (const End& end : {a, b}) ASSERT_EQ(post_receive(end.qp, 9), 0);
  cqrt_sim_hold(b.qp);
  ASSERT_EQ(post(a.qp, {write_across(1), {IBV_WR_SEND, 2}}), 0);
  ASSERT_EQ(post(b.qp, {{IBV_WR_SEND, 3}}), 0);
  EXPECT_TRUE(stays_empty(a.cq));
  EXPECT_TRUE(stays_empty(b.cq));

  cqrt_sim_resume(b.qp);
  Ids ids = ids_of(take(a.cq, 3));
  std::erase(ids, 9);
  EXPECT_EQ(ids, (Ids{1, 2}));
  EXPECT_EQ(statuses_of(take(b.cq, 2)), Statuses(2, success));
}

TEST_F(Wire, AHeldQpIsStillFlushed) {
  connect_ends();
  cqrt_sim_hold(a.qp);
  ASSERT_EQ(post(a.qp, {write_across(1)}), 0);
  ASSERT_EQ(move_to(a.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(flushed_ids_of(take(a.cq, 1)), Ids{1});
}

TEST_F(Wire, ADelayedRequestSendsWhatItsBufferHoldsLater) {
  const Setting delay(sim::delay_variable, "20000000");
  OtherRig slow;
  const End c = slow.make_end();
  connect(c.qp, a.qp);
  // The hold only keeps a slow machine from finishing before the buffer is changed.
  cqrt_sim_hold(c.qp);
  const auto posted = std::chrono::steady_clock::now();
  ASSERT_EQ(post(c.qp, {{IBV_WR_RDMA_WRITE, 1, {slow.local(0, 8)}, remote(0, 8)}}), 0);
  const std::string reused = slow.fill(0, 8);
  cqrt_sim_resume(c.qp);
  EXPECT_EQ(take(c.cq, 1)[0].status, success);
  EXPECT_GE(std::chrono::steady_clock::now() - posted, 20ms);
  EXPECT_EQ(memory.substr(0, 8), reused);
}

TEST_F(Wire, AnSrqRaisesItsLimitOnce) {
  ibv_srq* srq = make_srq();
  const End shared = make_end(srq);
  connect(shared.qp, b.qp);
  ibv_srq_attr attributes{.max_wr = 0, .max_sge = 0, .srq_limit = 2};
  for (int id = 0; id < 3; ++id) ASSERT_EQ(post_receive(srq, id), 0);
  ASSERT_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT), 0);
  ASSERT_EQ(post(b.qp, std::vector<Send>(3)), 0);
  take(shared.cq, 3);
  ibv_async_event event = next_async_event(IBV_EVENT_SRQ_LIMIT_REACHED);
  ibv_ack_async_event(&event);
  EXPECT_TRUE(stays_quiet(context->async_fd));
  ASSERT_EQ(ibv_query_srq(srq, &attributes), 0);
  EXPECT_EQ(std::pair(attributes.max_wr, attributes.srq_limit), std::pair(8U, 0U));
}

TEST_F(Wire, ThousandsOfQpsHaveNumbersOfTheirOwnAndAllGetRoom) {
  constexpr std::size_t pairs = 2200;
  ibv_cq* cq = make_cq(pairs);
  std::vector<ibv_qp*> senders;
  std::set<std::uint32_t> numbers{b.qp->qp_num};
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    ibv_qp* target = make_qp(cq, nullptr, 1);
    senders.push_back(make_qp(cq, nullptr, 1));
    connect(senders.back(), target);
    numbers.insert({target->qp_num, senders.back()->qp_num});
  }
  EXPECT_EQ(numbers.size(), 2 * pairs + 1);
  for (ibv_qp* qp : senders) {
    ASSERT_EQ(post(qp, {{IBV_WR_RDMA_WRITE, 0, {local(0, 1000)}, remote(1000, 1000)}}), 0);
  }
  EXPECT_EQ(statuses_of(take(cq, pairs)), Statuses(pairs, success));
}

TEST_F(Wire, RandomRequestsKeepTheirOrderAndTheirDataWhileReceivesComeLate) {
  connect_ends();
  constexpr std::uint32_t slot = 100'000;
  std::mt19937 dice(16);
  for (unsigned round = 0; round < 30; ++round) {
    std::vector<Send> sends;
    std::vector<std::string> data;
    for (std::uint32_t id = 0; id < 12; ++id) {
      const auto opcode = static_cast<ibv_wr_opcode>(dice() % (IBV_WR_RDMA_READ + 1));
      const std::uint32_t length = dice() % (dice() % 3 == 0 ? slot : 100);
      SimRig& source = opcode == IBV_WR_RDMA_READ ? other : static_cast<SimRig&>(*this);
      data.push_back(source.fill(id * slot, length, dice()));
      sends.push_back({opcode, id, {local(id * slot, length)}, other.remote(id * slot, length)});
    }
    ASSERT_EQ(post(a.qp, sends), 0);
    for (const Send& send : sends) {
      if (send.opcode == IBV_WR_RDMA_WRITE || send.opcode == IBV_WR_RDMA_READ) continue;
      ASSERT_EQ(post_receive(b.qp, send.id, {other.local(send.id * slot, slot)}), 0);
      ASSERT_EQ(take(b.cq, 1)[0].byte_len, data[send.id].size());
    }
    const Entries entries = take(a.cq, sends.size());
    for (std::size_t id = 0; id < sends.size(); ++id) {
      ASSERT_EQ(std::pair(entries[id].wr_id, entries[id].status), std::pair(id, success));
      for (const std::string* each : {&memory, &other.memory}) {
        ASSERT_EQ(each->compare(id * slot, data[id].size(), data[id]), 0) << round << ' ' << id;
      }
    }
  }
}

using Calls = Wire;

TEST_F(Calls, AnExtendedQpPostsItsListWholeOrNotAtAll) {
  ibv_qp_init_attr_ex attributes{};
  attributes.send_cq = attributes.recv_cq = a.cq;
  attributes.cap = {2, 2, 1, 1, 8};
  attributes.qp_type = IBV_QPT_RC;
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attributes.pd = pd;
  attributes.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
  const std::unique_ptr<ibv_qp, int (*)(ibv_qp*)> qp(ibv_create_qp_ex(context.get(), &attributes),
                                                     ibv_destroy_qp);
  ASSERT_NE(qp, nullptr);
  connect(qp.get(), b.qp);
  EXPECT_EQ(ibv_qp_to_qp_ex(a.qp), nullptr);
  ibv_qp_ex* const extended = ibv_qp_to_qp_ex(qp.get());
  const auto write_each = [&](std::vector<std::string> texts) {
    ibv_wr_start(extended);
    extended->wr_flags = IBV_SEND_SIGNALED;
    for (extended->wr_id = 0; extended->wr_id < texts.size(); ++extended->wr_id) {
      const ibv_sge target = other.remote(4 * extended->wr_id, 4);
      ibv_wr_rdma_write(extended, target.lkey, target.addr);
      std::string& text = texts[extended->wr_id];
      ibv_wr_set_inline_data(extended, text.data(), text.size());
      text.assign(text.size(), '?');
    }
    return ibv_wr_complete(extended);
  };
  EXPECT_EQ(write_each({"more", "than", "fits"}), ENOMEM);
  EXPECT_EQ(write_each({"also", "far too long"}), ENOMEM);
  ASSERT_EQ(write_each({"in", "line"}), 0);
  EXPECT_EQ(ids_of(take(a.cq, 2)), (Ids{0, 1}));
  EXPECT_EQ(other.memory.substr(0, 9), "in..line.");
}

TEST_F(Calls, AQueryGivesTheAttributesAndAChangeMustFitItsStep) {
  connect_ends({.send_psn = 77, .timeout = 9});
  ibv_qp_attr attributes{};
  ibv_qp_init_attr initial{};
  ASSERT_EQ(ibv_query_qp(a.qp, &attributes, IBV_QP_STATE, &initial), 0);
  EXPECT_EQ(attributes.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(attributes.dest_qp_num, b.qp->qp_num);
  EXPECT_EQ(attributes.sq_psn, 77U);
  EXPECT_EQ(attributes.timeout, 9);
  EXPECT_EQ(initial.send_cq, a.cq);
  EXPECT_EQ(ibv_modify_qp(a.qp, &attributes, IBV_QP_DEST_QPN), EINVAL);
  EXPECT_EQ(ibv_modify_qp(a.qp, &attributes, IBV_QP_MIN_RNR_TIMER), 0);
}

TEST_F(Calls, WhatIsNotThereIsRefused) {
  const auto error_of = [](const void* made) { return made == nullptr ? errno : 0; };
  ibv_qp_init_attr datagrams{nullptr, a.cq, a.cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_UD, 0};
  EXPECT_EQ(error_of(ibv_create_qp(pd, &datagrams)), EOPNOTSUPP);
  ibv_ah_attr address{};
  EXPECT_EQ(error_of(ibv_create_ah(pd, &address)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_alloc_mw(pd, IBV_MW_TYPE_1)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_reg_mr(pd, memory.data(), 8, IBV_ACCESS_ON_DEMAND)), EOPNOTSUPP);
  EXPECT_EQ(error_of(ibv_reg_mr_iova(pd, memory.data(), 8, 4096, 0)), EOPNOTSUPP);
  EXPECT_EQ(ibv_attach_mcast(a.qp, &address.grh.dgid, 0), EOPNOTSUPP);
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(context.get(), 2, &port), EINVAL);
  EXPECT_EQ(ibv_query_gid(context.get(), 1, 1, &address.grh.dgid), -1);
}

TEST_F(Calls, MemoryThatAPeerCouldNotWriteCannotBeRegisteredForIt) {
  constexpr int populate_write = 23;
  void* const page = mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (madvise(page, 0, populate_write) != 0 || madvise(page, 1, populate_write) == 0) {
    GTEST_SKIP() << "this kernel cannot tell";
  }
  EXPECT_EQ(ibv_reg_mr(pd, page, 8, full_access), nullptr);
  EXPECT_EQ(errno, EFAULT);
  ibv_mr* const readable = ibv_reg_mr(pd, page, 8, IBV_ACCESS_REMOTE_READ);
  ASSERT_NE(readable, nullptr);
  EXPECT_EQ(ibv_dereg_mr(readable), 0);
  munmap(page, 1);
}

TEST_F(Calls, ItTakesOnAProvidersHabitsAndCqrtKnowsWhich) {
  EXPECT_EQ(detail::Provider::of(context.get()).name, "soft");
  const Setting like(sim::like_variable, "efa");
  const auto efa = open_device("sim0");
  EXPECT_EQ(detail::Provider::of(efa.get()).name, "efa");
  ibv_device_attr limits{};
  ASSERT_EQ(ibv_query_device(efa.get(), &limits), 0);
  EXPECT_EQ(limits.max_srq, 0);
}

TEST_F(Calls, ABadSettingFailsTheOpen) {
  for (const char* variable : {sim::like_variable, sim::delay_variable}) {
    const Setting bad(variable, "5 ms");
    EXPECT_EQ(ibv_open_device(context->device), nullptr);
    EXPECT_EQ(errno, EINVAL);
  }
}

TEST_F(Calls, AConfigCanNameSim0) {
  Runtime runtime(Config::parse("device: sim0"));
  EXPECT_EQ(runtime.open().name(), "sim0");
}

}  // namespace
}  // namespace cqrt::testing

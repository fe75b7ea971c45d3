// Holds the siw profile to the real provider: the same cases run on the profile on the host, and on
// siw0 in the guest.

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>

#include "tests/device/rig.h"
#include "tests/support/cm_link.h"

namespace cqrt::testing {
namespace {

/// Where the device's rings are mapped.
std::set<std::uintptr_t> ring_addresses() {
  std::set<std::uintptr_t> addresses;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/uverbs") != std::string::npos) addresses.insert(std::stoull(line, nullptr, 16));
  }
  return addresses;
}

class Siw : public Rig {
 protected:
  void SetUp() override {
    if (test::guest_has_siw()) {
      open({link_.emplace().context(), [](ibv_context* /*librdmacm's*/) {}});
    } else if (secure_getenv("CQRT_TEST_GUEST") != nullptr) {
      GTEST_SKIP() << "this guest has no siw0";
    } else {
      soft_ = start(SoftOptions::like("siw"));
    }
  }

  End make_connected(ibv_srq* srq = nullptr) {
    const End near = make_end(srq);
    const End far = make_end();
    if (link_) {
      link_->connect(near.qp, far.qp);
    } else {
      connect(near.qp, far.qp);
    }
    return near;
  }

  int receive(const End& end, std::uint64_t id) const {
    return post_receive(end.qp, id, {local(0, 8)});
  }

  /// A CQ whose destroy was refused once, and which no QP uses any more. The caller destroys it.
  /// `ring` gets the address of the real one's ring.
  ibv_cq* make_refused_cq(void*& ring) {
    const std::set<std::uintptr_t> others = ring_addresses();
    ibv_cq* cq = create_cq(context.get(), 16, nullptr, nullptr, 0);
    for (const std::uintptr_t address : ring_addresses()) {
      if (!others.contains(address)) ring = reinterpret_cast<void*>(address);
    }
    ibv_qp* qp = make_qp(cq);
    EXPECT_FALSE(harms([cq] { use(cq); }));
    EXPECT_EQ(destroy_cq(cq), EBUSY);
    EXPECT_EQ(destroy(qp), 0);
    return cq;
  }

  /// Whether the profile counts `call` as harmful, or the real provider crashes a child in it.
  bool harms(const std::function<void()>& call) const {
    if (soft_) {
      const std::uint64_t before = soft_->counts().harmful_calls;
      call();
      return soft_->counts().harmful_calls > before;
    }
    const pid_t child = fork();
    if (child == 0) {
      const rlimit no_core{};
      setrlimit(RLIMIT_CORE, &no_core);
      call();
      _exit(0);
    }
    int status = 0;
    EXPECT_EQ(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
  }

  static void poll_once(ibv_cq* cq) {
    ibv_wc entry{};
    ibv_poll_cq(cq, 1, &entry);
  }

  static void use(ibv_cq* cq) {
    poll_once(cq);
    ibv_req_notify_cq(cq, 0);
  }

  [[nodiscard]] bool is_real() const { return link_.has_value(); }

 private:
  std::optional<test::CmLink> link_;
  std::optional<SoftDevice> soft_;
};

TEST_F(Siw, TheMoveToTheErrorStateFlushesReceivesAndRaisesAnEvent) {
  const End end = make_connected();
  complete_one(end);
  ASSERT_EQ(receive(end, 1), 0);
  ASSERT_EQ(receive(end, 2), 0);
  ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);

  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);

  ack_cq_events(next_event(), 1);
  EXPECT_EQ(flushed_ids_of(take(end.cq, 2)), (Ids{1, 2}));
}

TEST_F(Siw, AQpThatWasNeverConnectedTakesReceivesAndFlushesThem) {
  const End end = make_end();
  ASSERT_EQ(receive(end, 1), 0);
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(flushed_ids_of(take(end.cq, 1)), Ids{1});
}

TEST_F(Siw, AReceiveWithNoBuffersIsRefused) {
  EXPECT_EQ(post_receive(make_connected().qp, 1), EINVAL);
  EXPECT_EQ(post_receive(make_srq(), 2), EINVAL);
}

TEST_F(Siw, MarkersAreAcceptedAndNeverReturn) {
  const End end = make_connected();
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);

  EXPECT_EQ(post(end.qp, {{IBV_WR_RDMA_WRITE, 1}}), 0);
  EXPECT_EQ(receive(end, 2), 0);

  EXPECT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  EXPECT_TRUE(stays_empty(end.cq));
  EXPECT_EQ(destroy(end.qp), 0);
  EXPECT_TRUE(stays_empty(end.cq));
}

TEST_F(Siw, MarkersKeepTheirSlots) {
  const End end = make_connected();
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  for (int id = 0; id < 16; ++id) {
    ASSERT_EQ(post(end.qp, {write(id)}), 0);
    ASSERT_EQ(receive(end, id), 0);
  }
  EXPECT_EQ(post(end.qp, {write(16)}), ENOMEM);
  EXPECT_EQ(receive(end, 16), ENOMEM);
}

TEST_F(Siw, AQueryGivesTheSizesAndInOlderKernelsNoState) {
  const End end = make_connected();
  ibv_qp_state state = IBV_QPS_UNKNOWN;
  ibv_qp_cap sizes{};
  ASSERT_EQ(verbs().query_qp(end.qp, state, sizes), 0);
  EXPECT_EQ(sizes.max_send_wr, 16);
  EXPECT_EQ(sizes.max_recv_wr, 16);
  // The profile follows Linux 6.1, which leaves the state zero. Linux 6.12 gives it.
  utsname system{};
  ASSERT_EQ(uname(&system), 0);
  const bool hides = !is_real() || std::string_view(system.release).starts_with("6.1.");
  EXPECT_EQ(state, hides ? IBV_QPS_RESET : IBV_QPS_RTS);
}

TEST_F(Siw, AQpOnAnSrqRaisesNoLastWqeEvent) {
  const End end = make_connected(make_srq());
  ASSERT_EQ(move_to(end.qp, IBV_QPS_ERR), 0);
  EXPECT_TRUE(stays_quiet(context->async_fd));
}

TEST_F(Siw, ACqIsAPowerOfTwoAndTakesNoResizeOrModeration) {
  EXPECT_EQ(make_cq(64)->cqe, 64);
  ibv_cq* cq = make_cq(100);
  EXPECT_EQ(cq->cqe, 128);
  EXPECT_EQ(verbs().resize_cq(cq, 500), EOPNOTSUPP);
  EXPECT_EQ(verbs().moderate_cq(cq, 8, 16), EOPNOTSUPP);
}

TEST_F(Siw, ADestroyFlushesItsQpAndLeavesItsEntries) {
  const End end = make_connected();
  const std::uint32_t number = end.qp->qp_num;
  ASSERT_EQ(ibv_req_notify_cq(end.cq, 0), 0);
  ASSERT_EQ(post(end.qp, {write(1)}), 0);
  ack_cq_events(next_event(), 1);
  ASSERT_EQ(receive(end, 2), 0);

  ASSERT_EQ(destroy(end.qp), 0);

  const Entries entries = take(end.cq, 2);
  EXPECT_EQ(ids_of(entries), (Ids{1, 2}));
  EXPECT_EQ(entries[0].status, IBV_WC_SUCCESS);
  EXPECT_EQ(entries[1].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(entries[1].qp_num, number);
}

TEST_F(Siw, PollingOrArmingAfterOneRefusedDestroyDoesHarm) {
  void* ring = nullptr;
  ibv_cq* cq = make_refused_cq(ring);
  EXPECT_TRUE(harms([cq] { poll_once(cq); }));
  EXPECT_TRUE(harms([cq] { ibv_req_notify_cq(cq, 0); }));
  EXPECT_EQ(destroy_cq(cq), 0);
}

TEST_F(Siw, RepeatingARefusedDestroyUnmapsAPageOfTheProgram) {
  void* ring = nullptr;
  ibv_cq* cq = make_refused_cq(ring);
  const auto repeat = [cq] { EXPECT_EQ(destroy_cq(cq), 0); };
  if (!is_real()) {
    EXPECT_TRUE(harms(repeat));
    return;
  }
  ASSERT_NE(ring, nullptr);
  ASSERT_EQ(mmap(ring, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
            ring);
  ASSERT_EQ(msync(ring, 1, MS_ASYNC), 0);
  repeat();
  EXPECT_EQ(msync(ring, 1, MS_ASYNC), -1);
}

}  // namespace
}  // namespace cqrt::testing

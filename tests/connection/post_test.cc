// Posts on the endpoints of SharedQueues: chains, room, failures, deadlines and shutdown.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "tests/connection/site.h"
#include "tests/support/allocations.h"

namespace cqrt::test {
namespace {

using namespace std::chrono_literals;

constexpr ibv_wc_status ok = IBV_WC_SUCCESS;
constexpr ibv_wc_status flushed = IBV_WC_WR_FLUSH_ERR;

TEST(PostTest, ACallbacksPostsGoOutInListsOfSixteenWithOneCompletionEach) {
  Site site;
  const Endpoint near = site.connect().near;
  std::iota(site.words.begin(), site.words.begin() + 40, 1);
  inside(near, [&] {
    for (unsigned index = 0; index < 40; ++index) {
      EXPECT_FALSE(site.write(near, index, 100 + index));
      EXPECT_EQ(near.stats().sends, (index + 1) / 16 * 16);
    }
  });

  EXPECT_EQ(site.statuses(40), Statuses(40, ok));
  EXPECT_TRUE(site.in_order());
  EXPECT_TRUE(std::equal(site.words.data(), &site.words[40], &site.words[100]));
  for (const ibv_wc& result : site.results.all()) {
    EXPECT_EQ(result.opcode, IBV_WC_RDMA_WRITE);
    EXPECT_EQ(result.qp_num, near.qp()->qp_num);
  }
  EXPECT_EQ(near.stats().post_calls, 3);
  EXPECT_EQ(near.queue().stats().completions, 3);
}

TEST(PostTest, AnUnsignalledReadHasItsDataAndItsLengthWhenItCompletes) {
  Site site;
  const Endpoint near = site.connect().near;
  site.words[1] = 42;
  std::uint64_t seen = 0;
  Call read([&](const ibv_wc& completion) {
    seen = site.words[0];
    site.results.add(completion);
  });
  inside(near, [&] {
    ibv_sge buffer = site.word(0);
    ibv_send_wr request = site.write_request(buffer, 1);
    request.opcode = IBV_WR_RDMA_READ;
    EXPECT_FALSE(near.post(read, request));
    buffer = {};  // The list is the caller's again.
    EXPECT_FALSE(site.write(near, 2, 3));
  });

  ASSERT_EQ(site.statuses(2), (Statuses{ok, ok}));
  EXPECT_EQ(seen, 42);
  EXPECT_EQ(site.results.at(0).opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(site.results.at(0).byte_len, 8);
}

TEST(PostTest, WithoutChainingEachPostGoesOutAtOnce) {
  Site site;
  const Endpoint near = site.connect({.chain = false}).near;
  inside(near, [&] {
    for (unsigned count = 1; count <= 3; ++count) {
      EXPECT_FALSE(site.write(near, 0, 1));
      EXPECT_EQ(near.stats().post_calls, count);
    }
  });
  EXPECT_EQ(site.statuses(3), Statuses(3, ok));
}

TEST(PostTest, AnotherThreadsPostGoesOutWhileACallbackIsBlocked) {
  Site site;
  const Endpoint near = site.connect().near;
  Latch hold;
  near.queue().post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());

  ASSERT_FALSE(site.write(near, 0, 1));
  EXPECT_EQ(near.stats().outstanding, 1);
  hold.open();
  EXPECT_EQ(site.statuses(1), Statuses{ok});
}

TEST(PostTest, PostsBeyondTheSendQueueWaitTheirTurnInOrder) {
  Site site;
  Journal<std::uint64_t> arrived;
  const auto [near, far] = site.connect({.sends = 4}, {.receives = 2});
  std::iota(site.words.begin(), site.words.begin() + 50, 0);
  for (unsigned index = 0; index < 50; ++index) ASSERT_FALSE(site.send(near, index));
  EXPECT_EQ(near.stats().outstanding, 4);
  EXPECT_EQ(near.stats().waiting, 46);
  EXPECT_EQ(near.stats().waits, 1);

  std::deque<Call> receives;  // These wait for room too.
  for (unsigned index = 0; index < 50; ++index) {
    ibv_sge buffer = site.word(100 + index);
    Call& call =
        receives.emplace_back([&, index](const ibv_wc&) { arrived.add(site.words[100 + index]); });
    ASSERT_FALSE(far.post(call, ibv_recv_wr{0, nullptr, &buffer, 1}));
  }

  EXPECT_EQ(site.statuses(50), Statuses(50, ok));
  EXPECT_TRUE(site.in_order());
  ASSERT_TRUE(arrived.reaches(50));
  EXPECT_TRUE(std::ranges::equal(arrived.all(), std::span(site.words).first(50)));
  EXPECT_EQ(near.stats().waiting, 0);
  site.queues = {};
}

TEST(PostTest, ABufferListOfAnyLengthIsCopied) {
  Site site;
  const auto create_qp = [&](ibv_qp_init_attr& attributes) {
    attributes.cap.max_send_sge = 8;
    return testing::create_qp(site.pd.get(), &attributes);
  };
  const Endpoint near = site.connect({.create_qp = create_qp}).near;
  std::iota(site.words.begin(), site.words.begin() + 8, 1);
  inside(near, [&] {
    for (const int count : {0, 4, 8}) {
      std::vector<ibv_sge> buffers(8);
      for (int index = 0; index < count; ++index) buffers[index] = site.word(7 - index);
      ibv_send_wr request = site.write_request(buffers[0], 10 * count);
      request.num_sge = count;
      EXPECT_FALSE(near.post(site.recorded(), request));
    }
  });

  EXPECT_EQ(site.statuses(3), Statuses(3, ok));
  EXPECT_TRUE(std::ranges::equal(std::span(site.words).subspan(40, 5), std::array{8, 7, 6, 5, 0}));
  EXPECT_EQ(site.words[87], 1);
}

TEST(PostTest, ARequestThatTheQpCannotTakeIsRefusedAndCostsNothing) {
  Site site;
  const auto [near, far] = site.connect({}, {.on_message = [](const Endpoint&, Message) {}});
  Call never([](const ibv_wc&) { ADD_FAILURE(); });
  std::array<ibv_sge, 64> buffers{ibv_sge{site.word(0).addr, 2000, 0}};
  const ibv_send_wr good = site.write_request(buffers[0], 1);
  std::array bad{good, good, good, good};
  bad[0].next = &bad[1];
  bad[1].num_sge = 64;
  bad[2].num_sge = -1;
  bad[3].send_flags = IBV_SEND_INLINE;
  for (const ibv_send_wr& request : bad) {
    EXPECT_EQ(near.post(never, request), std::errc::invalid_argument);
  }
  EXPECT_EQ(far.post(never, ibv_recv_wr{}), std::errc::invalid_argument);
  ASSERT_FALSE(site.receive(near, 0));
  EXPECT_EQ(near.post(site.calls.back(), good), std::errc::device_or_resource_busy);

  ASSERT_FALSE(site.write(near, 0, 1));
  EXPECT_EQ(site.statuses(1), Statuses{ok});
}

/// Posts five writes in one chain, and five more behind them. `spoil` changes the third.
void post_with_a_bad_third(Site& site, const std::function<void(ibv_send_wr&)>& spoil) {
  const Endpoint near = site.connect({.sends = 5}).near;
  site.words[0] = 1;
  inside(near, [&] {
    for (unsigned index = 0; index < 10; ++index) {
      ibv_sge buffer = site.word(0);
      ibv_send_wr request = site.write_request(buffer, 10 + index);
      if (index == 2) spoil(request);
      EXPECT_FALSE(near.post(site.recorded(), request));
    }
  });
}

void expect_only_the_first_two_done(const Site& site, ibv_wc_status third) {
  Statuses expected(10, flushed);
  expected[0] = expected[1] = ok;
  expected[2] = third;
  EXPECT_EQ(site.statuses(10), expected);
  EXPECT_TRUE(site.in_order());
  EXPECT_TRUE(eventually([&] { return site.closed != 0; }));
  EXPECT_EQ(std::accumulate(&site.words[10], &site.words[20], 0UL), 2);
}

void spoil_key(ibv_send_wr& request) { request.wr.rdma.rkey ^= 0x5500; }

TEST(PostTest, AfterAFailureInAChainEachRequestGetsItsTrueStatus) {
  Site site;
  post_with_a_bad_third(site, spoil_key);
  expect_only_the_first_two_done(site, IBV_WC_REM_ACCESS_ERR);
}

TEST(PostTest, ARefusedRequestIsFlushedIfOneBeforeItThenFails) {
  Site site(like(""));
  const Endpoint near = site.connect().near;
  site.rig.soft->hang();
  ibv_sge buffer = site.word(0);
  ibv_send_wr doomed = site.write_request(buffer, 1);
  spoil_key(doomed);
  ASSERT_FALSE(near.post(site.recorded(), doomed));
  site.rig.soft->fail_call(1, ENOLINK, "ibv_post_send");
  ASSERT_FALSE(site.write(near, 0, 2));
  ASSERT_TRUE(eventually([&] { return site.rig.logged("it closes", "ibv_post_send"); }));

  site.rig.soft->resume();
  EXPECT_EQ(site.statuses(2), (Statuses{IBV_WC_REM_ACCESS_ERR, flushed}));
}

TEST(PostTest, AChainWhoseClosingRequestIsRefusedTooIsFlushedThoughPartOfItHadItsEffect) {
  Site site(like(""));
  const Endpoint near = site.connect().near;
  site.words[0] = 1;
  site.rig.soft->fail_call(2, ENOLINK, "ibv_post_send");
  inside(near, [&] {
    EXPECT_FALSE(site.write(near, 0, 1));
    ibv_sge buffer = site.word(0);
    ibv_send_wr refused = site.write_request(buffer, 2);
    refused.opcode = IBV_WR_LOCAL_INV;
    EXPECT_FALSE(near.post(site.recorded(), refused));
  });
  ASSERT_TRUE(eventually([&] { return site.rig.logged("it closes", "ibv_post_send"); }));

  near.close();
  EXPECT_EQ(site.statuses(2), (Statuses{flushed, IBV_WC_GENERAL_ERR}));
  EXPECT_EQ(site.words[1], 1);
}

class ProviderPostTest : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Every, ProviderPostTest, ::testing::ValuesIn(every_provider()),
                         [](const auto& info) { return "like_" + info.param; });

TEST_P(ProviderPostTest, AfterAFailureInAChainEachRequestGetsItsTrueStatus) {
  Site site(like(GetParam()));
  post_with_a_bad_third(site, spoil_key);
  expect_only_the_first_two_done(site, IBV_WC_REM_ACCESS_ERR);
}

TEST_P(ProviderPostTest, AChainThatIsRefusedPartWayCompletesAndNothingOvertakesTheRefused) {
  Site site(like(GetParam()));
  post_with_a_bad_third(site, [](ibv_send_wr& request) { request.opcode = IBV_WR_LOCAL_INV; });
  expect_only_the_first_two_done(site, IBV_WC_GENERAL_ERR);
  EXPECT_EQ(site.results.at(2).vendor_err, EINVAL);
  EXPECT_TRUE(eventually([&] { return site.rig.logged("it closes", "ibv_post_send"); }));
}

TEST_P(ProviderPostTest, ACloseCompletesTheChainedTheOutstandingAndTheWaitingOnce) {
  Site site(like(GetParam()));
  const Endpoint near = site.connect({.sends = 4}).near;
  inside(near, [&] {
    for (unsigned count = 0; count < 40; ++count) EXPECT_FALSE(site.send(near, 0));
    near.close();
  });
  EXPECT_EQ(near.post(site.calls.emplace_back(nullptr), ibv_recv_wr{}),
            std::errc::operation_canceled);
  site.calls.pop_back();

  ASSERT_TRUE(eventually([&] { return site.closed == 1; }));
  EXPECT_EQ(site.statuses(40), Statuses(40, flushed));
  EXPECT_TRUE(site.in_order());
  EXPECT_EQ(near.qp(), nullptr);
  EXPECT_EQ(near.stats().outstanding + near.stats().waiting, 0);
}

TEST(PostTest, ASendBeforeTheQpIsConnectedFailsAndTheLogSaysWhy) {
  Site site(like(""));
  ASSERT_FALSE(site.send(site.open({.name = "early"}), 0));
  EXPECT_EQ(site.statuses(1), Statuses{IBV_WC_GENERAL_ERR});
  EXPECT_TRUE(eventually([&] { return site.rig.logged("'early'", "connected"); }));
}

TEST(PostTest, WhenTheDeviceDiesEveryOperationCompletesAfterItsQpIsGone) {
  Site site(like(""));
  std::size_t completed_before_destroy = SIZE_MAX;
  const auto destroy_qp = [&](ibv_qp* qp) {
    completed_before_destroy = site.results.size();
    testing::destroy_qp(qp);
  };
  const Endpoint near = site.connect({.sends = 2, .destroy_qp = destroy_qp}).near;
  for (unsigned count = 0; count < 5; ++count) ASSERT_FALSE(site.send(near, 0));
  site.rig.soft->kill();

  EXPECT_EQ(site.statuses(5), Statuses(5, flushed));
  EXPECT_EQ(completed_before_destroy, 0);
  EXPECT_TRUE(eventually([&] { return site.queues.queues().empty(); }));
  EXPECT_EQ(site.errors.all(), std::vector{ENODEV});
  EXPECT_EQ(error_from([&] { site.open(); }).code(), std::errc::no_such_device);
}

TEST(PostTest, AnEntryThatNamesNoOutstandingOperationIsIgnored) {
  Site site(like(""));
  const Endpoint near = site.connect().near;
  ASSERT_FALSE(site.send(near, 0));
  for (const std::uint64_t wr_id : {0, 0x1000, 0x1001, 0x1002, 0x1003}) {
    ibv_wc entry{};
    entry.wr_id = wr_id;
    entry.qp_num = near.qp()->qp_num;
    site.rig.soft->complete(near.queue().cq(), entry);
  }
  ASSERT_TRUE(eventually([&] { return near.queue().stats().completions == 5; }));
  near.close();
  EXPECT_EQ(site.statuses(1), Statuses{flushed});
}

TEST(PostTest, ACallbackThatThrowsCostsTheRestOfItsChainNothing) {
  std::deque<Call> calls;
  std::atomic<unsigned> count = 0;
  Site site;
  const Endpoint near = site.connect().near;
  inside(near, [&] {
    for (unsigned index = 0; index < 4; ++index) {
      Call& call = calls.emplace_back([&](const ibv_wc&) {
        ++count;
        throw std::runtime_error("thrown by a test");
      });
      ibv_sge buffer = site.word(0);
      EXPECT_FALSE(near.post(call, site.write_request(buffer, 1)));
    }
  });
  ASSERT_TRUE(site.errors.reaches(1));
  EXPECT_EQ(site.errors.at(0), EINTR);
  EXPECT_EQ(count, 4);
}

/// Posts itself again from its callback, `left` times.
struct Repeater final : Operation {
  void post() {
    ibv_sge buffer = site->word(0);
    if (endpoint.post(*this, site->write_request(buffer, 1), deadline)) ++*finished;
  }
  void on_complete(const ibv_wc& completion) override {
    if (completion.status == ok && --left != 0) return post();
    ++*finished;
  }

  Site* site = nullptr;
  Endpoint endpoint;
  Endpoint::Deadline deadline;
  unsigned left = 0;
  std::atomic<unsigned>* finished = nullptr;
};

TEST(PostTest, PostingWaitingAndCompletingAllocateNothing) {
  std::atomic<unsigned> finished = 0;
  std::deque<Repeater> repeaters(40);
  Site site(like(""));
  const Endpoint near = site.connect({.sends = 8}).near;
  std::uint64_t allocations = 0;
  inside(near, [&] {
    allocations = allocations_of_this_thread();
    for (Repeater& each : repeaters) {
      each.site = &site;
      each.endpoint = near;
      each.deadline = 1h;
      each.left = 100;
      each.finished = &finished;
      each.post();
    }
  });
  ASSERT_TRUE(eventually([&] { return finished == 40; }));
  inside(near, [&] { EXPECT_EQ(allocations_of_this_thread(), allocations); });
  EXPECT_EQ(near.stats().sends, 4000);
}

TEST(PostTest, ManyThreadsAndTheQueueItselfMayPostAtOnceWhileItCloses) {
  for (unsigned round = 0; round < 8; ++round) {
    std::atomic<unsigned> finished = 0;
    std::atomic<unsigned> completed = 0;
    std::atomic<unsigned> accepted = 0;
    std::deque<Repeater> repeaters(6);
    std::array<std::deque<Call>, 3> calls;
    Site site({.workers = round % 2});
    const Endpoint near = site.connect({.sends = 1U << round}).near;
    for (Repeater& each : repeaters) {
      each.site = &site;
      each.endpoint = near;
      each.left = UINT_MAX;
      each.finished = &finished;
      each.post();
    }
    const auto flood = [&](std::deque<Call>& own) {
      const auto next = std::make_shared<unsigned>(0);
      for (unsigned index = 0; index < 300; ++index) {
        ibv_sge buffer = site.word(0);
        Call& call = own.emplace_back([&completed, next, index](const ibv_wc&) {
          EXPECT_EQ((*next)++, index);
          ++completed;
        });
        if (near.post(call, site.write_request(buffer, 1))) return;
        ++accepted;
      }
    };
    {
      std::vector<std::jthread> threads;
      threads.reserve(calls.size());
      for (auto& own : calls) threads.emplace_back(flood, std::ref(own));
      // In half the rounds, all must get through without a close to sweep them up.
      const unsigned enough = round % 4 < 2 ? 900 : 100;
      EXPECT_TRUE(eventually([&] { return completed >= enough; }));
      near.close();
    }
    site.queues = {};
    EXPECT_EQ(completed, accepted);
    EXPECT_EQ(finished, 6);
  }
}

TEST(PostTest, AChildOfForkCannotPost) {
  Site site(like(""));
  const Endpoint near = site.connect().near;
  Call operation([](const ibv_wc&) {});
  const pid_t child = fork();
  if (child == 0) {
    near.shutdown(0s);
    site.queues.close();
    _exit(near.post(operation, ibv_send_wr{}).value());
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), ECHILD);
}

TEST(DeadlineTest, AMissedDeadlineClosesTheEndpointAndNamesTheLateOperation) {
  Site site;
  const Endpoint near = site.connect({.name = "slow"}).near;
  ASSERT_FALSE(site.receive(near, 0, 1h));
  ASSERT_FALSE(site.receive(near, 1, 1ms));
  ASSERT_TRUE(eventually([&] { return site.closed == 1; }));
  EXPECT_EQ(site.statuses(2), (Statuses{flushed, IBV_WC_RESP_TIMEOUT_ERR}));
  EXPECT_TRUE(eventually([&] { return site.rig.logged("'slow'", "deadline"); }));
}

TEST(DeadlineTest, ItHoldsForASendThatIsStillWaitingForRoom) {
  Site site;
  const Endpoint near = site.connect({.sends = 1}).near;
  ASSERT_FALSE(site.send(near, 0));
  ASSERT_FALSE(site.send(near, 0, std::chrono::steady_clock::now()));
  EXPECT_EQ(site.statuses(2), (Statuses{flushed, IBV_WC_RESP_TIMEOUT_ERR}));
}

// Soft-RoCE in Linux 6.1 then neither repeats the send nor reports the key, so only the deadline
// ends them. Other devices fail the QP by themselves.
TEST(DeadlineTest, ItEndsAQpThatABadLocalKeyBehindAWaitingSendHasSilenced) {
  Site site;
  const Connection connection = site.connect();
  site.words[0] = 1;
  inside(connection.near, [&] {
    ibv_sge spoilt = site.word(0);
    spoilt.lkey ^= 0x55;
    EXPECT_FALSE(site.send(connection.near, 0));
    EXPECT_FALSE(connection.near.post(site.recorded(), site.write_request(spoilt, 10), 200ms));
  });
  ibv_sge buffer = site.word(1);
  const ibv_recv_wr receive{.wr_id = 0, .next = nullptr, .sg_list = &buffer, .num_sge = 1};
  ASSERT_FALSE(connection.far.post(site.calls.emplace_back([](const ibv_wc&) {}), receive));
  ASSERT_TRUE(eventually([&] { return site.closed != 0; }));
  const Statuses statuses = site.statuses(2);
  ASSERT_EQ(statuses.size(), 2);
  EXPECT_NE(statuses[1], ok);
  EXPECT_EQ(site.words[10], 0);
}

/// Returns when every timer of the queue that is due within `delay` has fired, and its fence too.
void outwait(const Endpoint& endpoint, std::chrono::nanoseconds delay) {
  std::atomic<unsigned> steps = 0;
  Timer later(endpoint.queue(), [&] { endpoint.queue().fence([&] { ++steps; }); });
  later.start(delay);
  ASSERT_TRUE(eventually([&] { return steps == 1; }));
}

TEST(DeadlineTest, ACompletionThatWaitedBehindASlowCallbackIsNotLate) {
  for (const unsigned workers : {0, 1}) {
    Site site({.workers = workers, .soft = testing::SoftOptions{}, .adjust = [](Config& config) {
                 config.budget = 8;
               }});
    const Endpoint near = site.connect().near;
    Latch hold;
    near.queue().post([&] { hold.wait(); });
    ASSERT_TRUE(hold.holds());
    // More than a turn delivers, so that the timer comes before the last of them.
    site.rig.inject(near.queue(), 0, 900);
    const auto deadline = std::chrono::steady_clock::now() + 1ms;
    ASSERT_FALSE(site.write(near, 0, 1, deadline));
    ASSERT_TRUE(eventually([&] { return std::chrono::steady_clock::now() > deadline; }));
    hold.open();

    EXPECT_EQ(site.statuses(1), Statuses{ok});
    outwait(near, 1ms);
    EXPECT_FALSE(site.write(near, 0, 1));
  }
}

TEST(DeadlineTest, AWriteThatIsDoneIsNotLateBecauseTheEndOfItsChainIsHeldUp) {
  Site site(like(""));
  const Endpoint near = site.connect().near;
  inside(near, [&] {
    EXPECT_FALSE(site.write(near, 0, 1, 1ms));
    EXPECT_FALSE(site.send(near, 0));  // The peer has no receive.
  });
  EXPECT_EQ(site.statuses(1), Statuses{ok});
  outwait(near, 2ms);
  EXPECT_FALSE(site.write(near, 0, 1));
}

TEST(DeadlineTest, DeadlinesThatAreAlikeKeepTheChainUnsignalled) {
  Site site;
  const Endpoint near = site.connect().near;
  const auto deadline = std::chrono::steady_clock::now() + 1h;
  inside(near, [&] {
    for (unsigned index = 0; index < 16; ++index) site.write(near, 0, 1, deadline + index * 1us);
  });
  EXPECT_EQ(site.statuses(16), Statuses(16, ok));
  EXPECT_EQ(near.queue().stats().completions, 1);
}

TEST(DeadlineTest, HugeAndNegativeDurationsDoNotWrap) {
  using Clock = std::chrono::steady_clock;
  EXPECT_EQ(Endpoint::Deadline(std::chrono::hours::max()).time, Clock::time_point::max());
  EXPECT_EQ(Endpoint::Deadline(std::chrono::nanoseconds::max()).time, Clock::time_point::max());
  const Clock::time_point before = Clock::now();
  const Clock::time_point past = Endpoint::Deadline(std::chrono::hours::min()).time;
  EXPECT_TRUE(before <= past && past <= Clock::now());
}

TEST(ShutdownTest, ItRefusesNewPostsAndClosesWhenTheSendsAreDone) {
  Site site;
  const auto [near, far] = site.connect({.sends = 2});
  for (unsigned count = 0; count < 5; ++count) ASSERT_FALSE(site.send(near, 0));
  ASSERT_FALSE(site.receive(near, 1));
  near.shutdown(std::chrono::nanoseconds::max());
  EXPECT_EQ(site.write(near, 0, 1), std::errc::operation_canceled);
  outwait(near, 1ms);
  EXPECT_EQ(site.results.size(), 0);

  for (unsigned count = 0; count < 5; ++count) ASSERT_FALSE(site.receive(far, 2));
  ASSERT_TRUE(eventually([&] { return site.closed == 1; }));
  const Statuses statuses = site.statuses(11);
  EXPECT_EQ(std::ranges::count(statuses, ok), 10);
  EXPECT_EQ(std::ranges::count(statuses, flushed), 1);
}

TEST(ShutdownTest, AReplyThatWasChainedJustBeforeStillGoesOut) {
  Site site;
  const Endpoint near = site.connect().near;
  inside(near, [&] {
    EXPECT_FALSE(site.write(near, 0, 1));
    near.shutdown(1h);
  });
  ASSERT_TRUE(eventually([&] { return site.closed == 1; }));
  EXPECT_EQ(site.statuses(1), Statuses{ok});
}

TEST(ShutdownTest, ItGivesUpAfterTheLinger) {
  Site site;
  const Endpoint near = site.connect().near;
  ASSERT_FALSE(site.send(near, 0));
  near.shutdown(1h);
  near.shutdown(1ms);
  EXPECT_EQ(site.statuses(1), Statuses{flushed});
}

/// An adopted QP, whose peer is an ordinary endpoint.
struct Adopted {
  explicit Adopted(Site& site) : queue(*site.rig.runtime, site.rig.device), far(site.open()) {
    ibv_qp_init_attr attributes{};
    attributes.qp_type = IBV_QPT_RC;
    attributes.send_cq = attributes.recv_cq = queue.queue().cq();
    attributes.cap = {4, 4, 1, 1, 0};
    near = Endpoint(queue, testing::create_qp(site.pd.get(), &attributes), testing::destroy_qp,
                    [&site] { ++site.closed; });
    testing::connect(near.qp(), far.qp());
  }

  OperationQueue queue;
  Endpoint far;
  Endpoint near;
};

TEST(AdoptedTest, ItKeepsDeadlinesToo) {
  Site site;
  const Adopted adopted(site);
  ASSERT_FALSE(site.receive(adopted.near, 0, 1ms));
  EXPECT_EQ(site.statuses(1), Statuses{IBV_WC_RESP_TIMEOUT_ERR});
}

TEST(AdoptedTest, ItShutsDownToo) {
  Site site;
  const Adopted adopted(site);
  ASSERT_FALSE(site.send(adopted.near, 0));
  adopted.near.shutdown(1h);
  EXPECT_EQ(site.send(adopted.near, 0), std::errc::operation_canceled);
  outwait(adopted.near, 1ms);
  EXPECT_EQ(adopted.near.stats().outstanding, 1);

  ASSERT_FALSE(site.receive(adopted.far, 1));
  ASSERT_TRUE(eventually([&] { return site.closed == 1; }));
  EXPECT_EQ(site.statuses(2), (Statuses{ok, ok}));
}

}  // namespace
}  // namespace cqrt::test

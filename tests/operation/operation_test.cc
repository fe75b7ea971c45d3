#include <cqrt/coroutine.h>
#include <cqrt/operation.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <deque>
#include <set>
#include <stdexcept>
#include <thread>
#include <tuple>
#include <utility>

#include "examples/loopback.h"
#include "tests/operation/detached.h"
#include "tests/support/allocations.h"
#include "tests/support/failing_polls.h"
#include "tests/support/rig.h"

namespace cqrt::test {
namespace {

using example::Loopback;

RigOptions soft(testing::SoftOptions options = {}) { return {.soft = options}; }

/// Two connected endpoints on one queue. The journals tell what happened to `near`.
struct Pair {
  explicit Pair(RigOptions rig_options = {}, QueueOptions options = {})
      : rig(std::move(rig_options)), memory(rig.device.context()) {
    options.on_error = [this](const Error& error) { errors.add(error.code().value()); };
    options.on_closed = [this](std::error_code error) { queue_closed.add(error.value()); };
    queue = OperationQueue(*rig.runtime, rig.device, options);
    std::tie(near_qp, far_qp) = memory.connect(cq(), cq());
    const auto destroy = [this](ibv_qp* qp) {
      testing::destroy_qp(qp);
      steps.add("destroyed");
    };
    near = Endpoint(queue, near_qp, destroy, [this] { steps.add("closed"); });
    far = Endpoint(queue, far_qp, testing::destroy_qp);
  }

  [[nodiscard]] ibv_cq* cq() const { return queue.queue().cq(); }
  [[nodiscard]] RemoteBuffer remote(std::size_t word) const {
    return {memory.buffer(word).addr, memory.rkey()};
  }
  [[nodiscard]] Awaitable<ibv_send_wr> write() const {
    return cqrt::write(near, memory.buffer(0), remote(1));
  }
  [[nodiscard]] Awaitable<ibv_recv_wr> receive() const {
    return cqrt::receive(near, memory.buffer(2));
  }
  void move_near_qp_to(ibv_qp_state state) const {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    ASSERT_EQ(testing::modify_qp(near_qp, &attributes, IBV_QP_STATE), 0);
  }

  template <typename Request>
  Detached await(Awaitable<Request> request) {
    const ibv_wc completion = co_await std::move(request);  // g++ 11 refuses it by name.
    steps.add(completion.status == IBV_WC_WR_FLUSH_ERR ? "flushed" : "completed");
    results.add(completion);
  }

  Rig rig;
  Loopback memory;
  Journal<ibv_wc> results;
  Journal<std::string> steps;
  Journal<int> errors;
  Journal<int> queue_closed;
  ibv_qp* near_qp = nullptr;
  ibv_qp* far_qp = nullptr;
  Endpoint near;
  Endpoint far;
  OperationQueue queue;
};

using Steps = std::vector<std::string>;

/// The request had no completion, so it is told only when the device can no longer touch it.
void expect_flush_after_the_qp_is_gone(const Pair& pair) {
  ASSERT_TRUE(pair.steps.reaches(3));
  EXPECT_EQ(pair.steps.all(), (Steps{"destroyed", "flushed", "closed"}));
}

class Callback final : public Operation {
 public:
  explicit Callback(std::function<void(const ibv_wc&)> function) : function_(std::move(function)) {}

 private:
  void on_complete(const ibv_wc& completion) override { function_(completion); }

  std::function<void(const ibv_wc&)> function_;
};

ibv_send_wr empty_write() {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_WRITE;
  return request;
}

TEST(OperationTest, EachCompletionGoesToTheOperationThatItsIdNames) {
  Journal<std::uint64_t> received;
  Journal<std::uint64_t> written;
  Callback receive([&](const ibv_wc& wc) { received.add(wc.wr_id); });
  Callback write([&](const ibv_wc& wc) { written.add(wc.wr_id); });
  Pair pair;

  ASSERT_FALSE(pair.near.post(receive, ibv_recv_wr{}));
  ASSERT_FALSE(pair.near.post(write, empty_write()));
  ASSERT_TRUE(written.reaches(1));
  EXPECT_EQ(received.size(), 0);
  pair.await(send(pair.far, ibv_sge{}));

  ASSERT_TRUE(received.reaches(1));
  EXPECT_EQ(written.at(0), reinterpret_cast<std::uintptr_t>(static_cast<Operation*>(&write)));
  EXPECT_EQ(received.at(0), reinterpret_cast<std::uintptr_t>(static_cast<Operation*>(&receive)));
}

TEST(OperationTest, APostThatIsRefusedNeverCallsBack) {
  std::atomic<unsigned> calls = 0;
  Callback outstanding([&](const ibv_wc&) { ++calls; });
  Callback other([&](const ibv_wc&) { calls += 100; });
  {
    const Pair pair;
    ASSERT_FALSE(pair.near.post(outstanding, ibv_recv_wr{}));
    EXPECT_EQ(pair.near.post(outstanding, ibv_recv_wr{}), std::errc::device_or_resource_busy);

    ibv_send_wr second = empty_write();
    ibv_send_wr list = empty_write();
    list.next = &second;
    EXPECT_EQ(pair.near.post(other, list), std::errc::invalid_argument);
    EXPECT_EQ(Endpoint().post(other, empty_write()), std::errc::operation_canceled);
  }
  EXPECT_EQ(calls, 1);
}

TEST(OperationTest, ACallbackThatThrowsCostsTheOthersNothing) {
  std::atomic<unsigned> calls = 0;
  std::deque<Callback> operations;
  Pair pair;
  Latch hold;
  pair.queue.queue().post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  for (unsigned count = 0; count < 4; ++count) {
    Callback& operation = operations.emplace_back([&](const ibv_wc&) {
      ++calls;
      throw std::runtime_error("thrown by a test");
    });
    ASSERT_FALSE(pair.near.post(operation, empty_write()));
  }
  hold.open();

  EXPECT_TRUE(eventually([&] { return calls == 4; }));
  ASSERT_TRUE(pair.errors.reaches(1));
  EXPECT_EQ(pair.errors.at(0), EINTR);
}

TEST(OperationTest, TheHostsOwnRequestsWithTheIdZeroAreLeftAlone) {
  Pair pair;
  ibv_send_wr own = empty_write();
  own.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_send(pair.near_qp, &own, &refused), 0);
  pair.await(pair.write());

  ASSERT_TRUE(pair.results.reaches(1));
  EXPECT_EQ(pair.queue.queue().stats().completions, 2);
}

TEST(OperationTest, AFailedRequestOfTheHostsOwnClosesTheEndpoint) {
  const Pair pair;
  ibv_sge from = pair.memory.buffer(0);
  ibv_send_wr own = empty_write();
  own.sg_list = &from;
  own.num_sge = 1;
  own.wr.rdma = {pair.remote(1).address, pair.memory.rkey() + 1};
  ibv_send_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_send(pair.near_qp, &own, &refused), 0);

  ASSERT_TRUE(pair.steps.reaches(2));
  EXPECT_EQ(pair.steps.all(), (Steps{"destroyed", "closed"}));
}

TEST(OperationTest, ACallbackMayCloseTheQueueWhileItIsBeingReplaced) {
  const Rig rig;
  OperationQueue queue;
  queue = OperationQueue(*rig.runtime, rig.device,
                         {.on_closed = [&queue](std::error_code) { queue.close(); }});
  queue = OperationQueue(*rig.runtime, rig.device);

  const Loopback memory(rig.device.context());
  const auto [one, two] = memory.connect(queue.queue().cq(), queue.queue().cq());
  for (ibv_qp* const qp : {one, two}) EXPECT_NO_THROW(Endpoint(queue, qp, testing::destroy_qp));
  queue = {};
}

TEST(OperationTest, BadSetUpIsRefusedWithItsCure) {
  const Pair pair;
  const auto adopt = [](const OperationQueue& queue, ibv_qp* qp) {
    return error_from([&] { const Endpoint endpoint(queue, qp, testing::destroy_qp); });
  };
  const OperationQueue other(*pair.rig.runtime, pair.rig.device);

  EXPECT_TRUE(mentions(adopt(other, pair.near_qp), "send_cq and recv_cq"));
  EXPECT_TRUE(mentions(adopt(pair.queue, pair.near_qp), "already has an Endpoint"));
  EXPECT_EQ(adopt(pair.queue, nullptr).code(), std::errc::invalid_argument);
  EXPECT_EQ(adopt(OperationQueue(), pair.near_qp).code(), std::errc::operation_canceled);
  EXPECT_TRUE(mentions(error_from([&] {
                         const OperationQueue queue(*pair.rig.runtime, pair.rig.device,
                                                    {.on_completions = [](Batch) {}});
                       }),
                       "on_completions"));

  const auto [one, two] = pair.memory.connect(other.queue().cq(), other.queue().cq());
  ibv_srq shared{};
  ibv_qp on_srq = *one;
  on_srq.srq = &shared;
  EXPECT_TRUE(mentions(adopt(other, &on_srq), "SRQ"));
  other.close();
  EXPECT_EQ(adopt(other, one).code(), std::errc::operation_canceled);
  testing::destroy_qp(one);
  testing::destroy_qp(two);
}

TEST(OperationTest, AFaultIsLoggedWhenNobodyListens) {
  const Rig rig(soft());
  const OperationQueue queue(*rig.runtime, rig.device, {.name = "deaf"});
  rig.soft->overrun(queue.queue().cq());
  EXPECT_TRUE(eventually([&] { return rig.logged("deaf", "overran"); }));
}

TEST(OperationTest, ErrorsThatNobodyHearsAreLoggedAtALimitedRate) {
  Rig rig(soft());
  const OperationQueue queue(*rig.runtime, rig.device);
  Journal<bool> done;
  for (int count = 0; count < 64; ++count) {
    queue.queue().post([] { throw std::runtime_error("again"); });
  }
  queue.queue().post([&] { done.add(true); });
  ASSERT_TRUE(done.reaches(1));
  rig.runtime.reset();  // Flushes the log.
  EXPECT_EQ(
      std::ranges::count_if(
          rig.log.all(), [](const auto& line) { return line.find("again") != std::string::npos; }),
      7);
  EXPECT_FALSE(rig.logged("on_error threw"));
}

TEST(OperationTest, AChildOfForkCannotPost) {
  Callback operation([](const ibv_wc&) {});
  const Pair pair(soft());
  const pid_t child = fork();
  if (child == 0) {
    pair.queue.close();
    _exit(pair.near.post(operation, empty_write()).value());
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), ECHILD);
}

TEST(OperationDeathTest, DestroyingAnOutstandingOperationAbortsWithTheReason) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto misuse = [] {
    const Pair pair(soft());
    Callback operation([](const ibv_wc&) {});
    std::ignore = pair.near.post(operation, ibv_recv_wr{});
  };
  EXPECT_DEATH(misuse(), "destroyed while its request was outstanding");
}

Detached use_every_verb(Pair& pair) {
  Loopback& memory = pair.memory;
  memory.word(0) = 41;
  pair.results.add(co_await write(pair.near, memory.buffer(0), pair.remote(1)));
  pair.results.add(co_await read(pair.near, memory.buffer(2), pair.remote(1)));

  ibv_send_wr by_hand{};
  ibv_sge copy = memory.buffer(4);
  by_hand.sg_list = &copy;
  by_hand.num_sge = 1;
  by_hand.opcode = IBV_WR_RDMA_READ;
  by_hand.wr.rdma = {pair.remote(2).address, pair.remote(2).rkey};
  pair.results.add(co_await submit(pair.near, by_hand));
  pair.results.add(co_await send(pair.near, memory.buffer(4)));
}

TEST(CoroutineTest, SendReceiveReadAndWriteMoveTheDataAndYieldTheirCompletions) {
  Pair pair;
  pair.await(receive(pair.far, pair.memory.buffer(3)));
  use_every_verb(pair);

  ASSERT_TRUE(pair.results.reaches(5));
  std::multiset<ibv_wc_opcode> opcodes;
  for (const ibv_wc& result : pair.results.all()) {
    EXPECT_EQ(result.status, IBV_WC_SUCCESS);
    opcodes.insert(result.opcode);
    EXPECT_TRUE(result.opcode != IBV_WC_RECV || result.byte_len == 8);
  }
  EXPECT_EQ(opcodes, (std::multiset{IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_RDMA_READ,
                                    IBV_WC_SEND, IBV_WC_RECV}));
  EXPECT_EQ(pair.memory.word(3), 41);
}

/// Unlike Detached in every way: lazy, owned, and it takes awaitables by value.
struct Lazy {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on an
  // object.
  struct Promise {
    Lazy get_return_object() { return {std::coroutine_handle<Promise>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_value(ibv_wc_status value) { status = value; }
    void unhandled_exception() { std::terminate(); }
    template <typename Any>
    Any await_transform(Any awaitable) {
      return awaitable;
    }
    ibv_wc_status status = IBV_WC_GENERAL_ERR;
  };
  // NOLINTEND(readability-convert-member-functions-to-static)
  using promise_type = Promise;
  std::coroutine_handle<Promise> handle;
};

Lazy write_lazily(const Pair& pair) {
  const ibv_wc completion = co_await pair.write();
  co_return completion.status;
}

TEST(CoroutineTest, WorksWithACoroutineTypeThatWrapsWhatItAwaits) {
  const Pair pair({.cores = 0, .runtime = {.host_cores = 1}});
  const Lazy task = write_lazily(pair);
  task.handle.resume();
  EXPECT_FALSE(task.handle.done());

  const Core& core = pair.rig.runtime->cores().front();
  ASSERT_TRUE(eventually([&] { return core.poll(), task.handle.done(); }));
  EXPECT_EQ(task.handle.promise().status, IBV_WC_SUCCESS);
  task.handle.destroy();
  pair.queue.close();
  EXPECT_TRUE(eventually([&] { return core.poll(), pair.queue_closed.size() == 1; }));
}

Detached count_allocations(Pair& pair, Journal<std::uint64_t>& counts) {
  // After the first await it stays on the thread that polls and handles.
  for (unsigned pass = 0; pass < 2; ++pass) {
    const std::uint64_t before = allocations_of_this_thread();
    std::uint64_t failures = 0;
    for (unsigned round = 0; round < 200; ++round) {
      const ibv_wc written = co_await pair.write();
      const ibv_wc fetched = co_await read(pair.near, pair.memory.buffer(2), pair.remote(1));
      const ibv_wc sent = co_await send(pair.near, pair.memory.buffer(2));
      failures += written.status + fetched.status + sent.status;
    }
    counts.add(allocations_of_this_thread() - before + failures);
  }
}

Detached receive_until_closed(Endpoint endpoint, ibv_sge buffer) {
  for (ibv_wc last{}; last.status == IBV_WC_SUCCESS;) last = co_await receive(endpoint, buffer);
}

TEST(CoroutineTest, RequestsAllocateNothing) {
  Journal<std::uint64_t> counts;
  Pair pair;
  const std::uint64_t before = allocations_of_this_thread();
  for (const unsigned word : {3, 4}) receive_until_closed(pair.far, pair.memory.buffer(word));
  ASSERT_EQ(allocations_of_this_thread() - before, 2) << "the two frames, or the count is broken";
  count_allocations(pair, counts);

  ASSERT_TRUE(counts.reaches(2));
  EXPECT_EQ(counts.at(1), 0);
}

/// Its frame, with the only handle that the post goes through, is freed by whoever resumes it.
Detached write_once(Endpoint endpoint, std::atomic<unsigned>& ended) {
  std::ignore = co_await submit(endpoint, empty_write());
  ++ended;
}

TEST(CoroutineTest, MayEndOnAnotherThreadBeforeItsSuspensionHasReturned) {
  const unsigned rounds = device_under_test() == "soft" ? 5000 : 100;
  std::atomic<unsigned> ended = 0;
  const Pair pair({.wait = WaitMode::busy});
  for (unsigned round = 1; round <= rounds; ++round) {
    write_once(pair.near, ended);
    if (round % 8 == 0 || round == rounds) {
      ASSERT_TRUE(eventually([&] { return ended == round; }));
    }
  }
}

TEST(CoroutineTest, AFullWorkQueueFailsTheAwaitAtOnceAndHarmsNoOther) {
  Pair pair;
  for (unsigned count = 0; count < 100 && pair.results.size() == 0; ++count) {
    pair.await(pair.receive());
  }
  ASSERT_EQ(pair.results.size(), 1);
  EXPECT_EQ(pair.results.at(0).status, IBV_WC_GENERAL_ERR);
  EXPECT_EQ(pair.results.at(0).vendor_err, ENOMEM);

  pair.await(pair.write());
  ASSERT_TRUE(pair.results.reaches(2));
  EXPECT_EQ(pair.results.at(1).status, IBV_WC_SUCCESS);
}

TEST(EndpointTest, ClosingFlushesWhatIsOutstandingAndThenDestroysTheQp) {
  Pair pair;
  pair.await(pair.receive());
  pair.await(send(pair.near, pair.memory.buffer(0)));  // The peer posts no receive.
  pair.near.close();
  pair.near.close();

  ASSERT_TRUE(pair.steps.reaches(4));
  EXPECT_EQ(pair.steps.all(), (Steps{"flushed", "flushed", "destroyed", "closed"}));
}

TEST(EndpointTest, ClosingOneLeavesTheOthersOfItsQueueWorking) {
  Pair pair;
  const auto [one, two] = pair.memory.connect(pair.cq(), pair.cq());
  const Endpoint first(pair.queue, one, testing::destroy_qp);
  const Endpoint second(pair.queue, two, testing::destroy_qp);
  pair.await(receive(second, pair.memory.buffer(1)));
  pair.near.close();
  ASSERT_TRUE(pair.steps.reaches(2));

  pair.await(send(first, pair.memory.buffer(0)));
  ASSERT_TRUE(pair.results.reaches(2));
  for (const ibv_wc& result : pair.results.all()) EXPECT_EQ(result.status, IBV_WC_SUCCESS);
}

TEST(EndpointTest, AnAwaitDuringOrAfterTheCloseFailsAtOnce) {
  Pair pair;
  pair.queue.close();
  pair.await(pair.write());
  ASSERT_EQ(pair.results.size(), 1);
  ASSERT_TRUE(pair.queue_closed.reaches(1));
  pair.rig.runtime.reset();
  pair.await(pair.receive());

  ASSERT_EQ(pair.results.size(), 2);
  for (const ibv_wc& result : pair.results.all()) {
    EXPECT_EQ(result.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(result.vendor_err, ECANCELED);
  }
  EXPECT_EQ(pair.queue_closed.at(0), 0);
}

TEST(EndpointTest, AFailedQpClosesItselfSoThatNoLaterReceiveWaitsForEver) {
  Pair pair(device_under_test() == "soft" ? soft({.flush_late_receives = false}) : RigOptions{});
  pair.await(pair.receive());
  pair.move_near_qp_to(IBV_QPS_ERR);
  ASSERT_TRUE(pair.results.reaches(1));
  pair.await(pair.receive());

  ASSERT_EQ(pair.results.size(), 2);
  ASSERT_TRUE(pair.steps.reaches(4));
  EXPECT_EQ(std::ranges::count(pair.steps.all(), "closed"), 1);
}

TEST(EndpointTest, AFatalEventClosesAnIdleEndpoint) {
  const Pair pair(soft());
  pair.rig.soft->raise({.element = {.qp = pair.near_qp}, .event_type = IBV_EVENT_QP_FATAL});
  ASSERT_TRUE(pair.steps.reaches(2));
  EXPECT_EQ(pair.errors.all(), std::vector{ECONNABORTED});
}

TEST(EndpointTest, RequestsThatVanishedInAResetCompleteAtTheClose) {
  Pair pair;
  pair.await(pair.receive());
  pair.move_near_qp_to(IBV_QPS_RESET);
  pair.near.close();
  expect_flush_after_the_qp_is_gone(pair);
}

TEST(EndpointTest, ADeadDeviceResumesEveryCoroutine) {
  Pair pair(soft());
  pair.await(pair.receive());
  pair.rig.soft->kill();
  expect_flush_after_the_qp_is_gone(pair);
  EXPECT_EQ(pair.errors.at(0), ENODEV);
}

TEST(EndpointTest, AnOverrunResumesCoroutinesWhoseCompletionsWereLost) {
  constexpr unsigned writes = 500;
  Pair pair(soft(), {.depth = 1});
  Latch hold;
  pair.queue.queue().post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  for (unsigned count = 0; count < writes; ++count) pair.await(pair.write());
  hold.open();

  ASSERT_TRUE(pair.steps.reaches(writes + 2));
  EXPECT_EQ(pair.results.size(), writes);
  EXPECT_EQ(pair.errors.at(0), EOVERFLOW);
  EXPECT_EQ(pair.steps.at(writes), "flushed");
}

TEST(EndpointTest, ACompletionThatTurnsUpAfterItsOperationWasGivenUpIsDropped) {
  Pair pair(soft());
  pair.await(pair.receive());
  pair.rig.soft->fail_call(1, EIO, "ibv_modify_qp");
  pair.near.close();
  expect_flush_after_the_qp_is_gone(pair);

  pair.rig.soft->complete(pair.cq(), pair.results.at(0));  // It names a frame that is freed.
  pair.await(receive(pair.far, ibv_sge{}));
  pair.far.close();
  ASSERT_TRUE(pair.results.reaches(2));
  pair.queue = {};
  EXPECT_EQ(pair.results.size(), 2);
}

/// One endpoint after another on a queue, all with the same QP number.
struct Succession {
  /// `before_destroy` and `after_destroy` run around the destruction of the first QP.
  explicit Succession(const std::function<void(Succession&)>& before_destroy = {},
                      const std::function<void(Succession&)>& after_destroy = {}) {
    first = adopt([this, before_destroy, after_destroy](ibv_qp* doomed) {
      if (before_destroy) before_destroy(*this);
      testing::destroy_qp(doomed);
      second = adopt(testing::destroy_qp);
      if (after_destroy) after_destroy(*this);
    });
  }

  Endpoint adopt(std::function<void(ibv_qp*)> destroy) {
    ibv_qp* peer = nullptr;
    std::tie(qp, peer) = memory.connect(queue.queue().cq(), queue.queue().cq());
    EXPECT_EQ(qp->qp_num, 1U);
    const Endpoint other_end(queue, peer, testing::destroy_qp);
    return {queue, qp, std::move(destroy), [this] { closed.add(true); }};
  }

  /// Whether the second endpoint works, once the first has closed and all else has been handled.
  [[nodiscard]] bool second_is_open() const {
    Journal<int> steps;
    Callback write([&](const ibv_wc& completion) { steps.add(completion.status); });
    return closed.reaches(1) && !queue.queue().fence([&] { steps.add(0); }) && steps.reaches(1) &&
           !second.post(write, empty_write()) && steps.reaches(2) && steps.at(1) == IBV_WC_SUCCESS;
  }

  Rig rig;
  testing::SoftDevice adapter{{.reuse_qp_numbers = true}};
  Device device = rig.runtime->attach(adapter.context());
  Loopback memory{adapter.context()};
  Journal<int> errors;
  Journal<bool> closed;
  ibv_qp* qp = nullptr;
  Endpoint first;
  Endpoint second;
  OperationQueue queue{*rig.runtime, device, {.on_error = [this](const Error& error) {
                         errors.add(error.code().value());
                       }}};
};

TEST(ReusedQpNumber, AnEventOfTheEarlierQpDoesNotCloseTheLater) {
  Succession test([](Succession& self) {
    self.adapter.raise({.element = {.qp = self.qp}, .event_type = IBV_EVENT_QP_FATAL});
    ibv_async_event event{};
    ASSERT_EQ(testing::get_async_event(self.adapter.context(), &event), 0);
    self.device.forward(event);
  });
  test.first.close();
  ASSERT_TRUE(test.errors.reaches(1));
  EXPECT_TRUE(test.second_is_open());
}

TEST(ReusedQpNumber, AFailedEntryOfTheEarlierQpDoesNotCloseTheLater) {
  Succession test({}, [](Succession& self) {
    ibv_wc flushed{};
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    flushed.qp_num = self.qp->qp_num;
    self.adapter.complete(self.queue.queue().cq(), flushed);
  });
  test.adapter.fail_call(1, EIO, "ibv_post_send");  // So the drain is not confirmed.
  test.first.close();
  EXPECT_TRUE(test.second_is_open());
}

TEST(ReusedQpNumber, TheLaterQpsOwnFailureClosesItThoughTheEarlierWasNeverDrained) {
  Succession test;
  test.adapter.fail_call(1, EIO, "ibv_post_send");
  test.first.close();
  ASSERT_TRUE(test.second_is_open());

  ibv_sge unregistered{.addr = 8, .length = 8, .lkey = 12345};
  ibv_send_wr own = empty_write();
  own.sg_list = &unregistered;
  own.num_sge = 1;
  ibv_send_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_send(test.qp, &own, &refused), 0);
  EXPECT_TRUE(test.closed.reaches(2));
}

TEST(EndpointTest, AfterFailedPollsADeathOrAnOverrunStillEndsEveryOperation) {
  for (const int fault : {ENODEV, EOVERFLOW}) {
    FailingPolls failing;
    Pair pair({.soft = testing::SoftOptions{}, .runtime = failing.hooks()});
    pair.await(pair.receive());
    ASSERT_TRUE(failing.start(pair.rig));
    pair.queue.queue().fence([] {});
    ASSERT_TRUE(pair.errors.reaches(1));

    fault == ENODEV ? pair.rig.soft->kill() : pair.rig.soft->overrun(pair.cq());

    expect_flush_after_the_qp_is_gone(pair);
    EXPECT_EQ(pair.errors.all(), (std::vector{EIO, fault}));
  }
}

TEST(EndpointTest, ClosingAQueueAgainCostsNothingForEachEndpoint) {
  const Pair pair({.cores = 0, .soft = testing::SoftOptions{}, .runtime = {.host_cores = 1}});
  pair.queue.close();
  const std::uint64_t before = allocations_of_this_thread();
  pair.queue.close();
  EXPECT_EQ(allocations_of_this_thread(), before);
  const Core& core = pair.rig.runtime->cores().front();
  EXPECT_TRUE(eventually([&] { return core.poll(), pair.queue_closed.size() == 1; }));
}

TEST(EndpointTest, OnEveryProviderEachOperationCompletesOnceBeforeTheClose) {
  for (const char* name : {"bnxt_re", "efa", "erdma", "hfi1", "irdma", "mlx5", "qedr", "siw"}) {
    Pair pair(soft(testing::SoftOptions::like(name)));
    for (unsigned count = 0; count < 4; ++count) pair.await(pair.receive());
    pair.await(pair.write());
    pair.queue.close();
    ASSERT_TRUE(pair.queue_closed.reaches(1)) << name;
    EXPECT_EQ(pair.results.size(), 5U) << name;
    EXPECT_EQ(std::ranges::count(pair.steps.all(), "completed"), 1) << name;
    EXPECT_EQ(pair.steps.all().back(), "closed") << name;
    EXPECT_TRUE(pair.errors.size() == 0 && pair.queue_closed.at(0) == 0) << name;
  }
}

TEST(EndpointTest, ClosingTheQueueBehindItsBackResumesEveryCoroutine) {
  Pair pair;
  pair.await(pair.receive());
  pair.queue.queue().close();
  expect_flush_after_the_qp_is_gone(pair);
}

TEST(EndpointTest, TheEndOfTheRuntimeResumesEveryCoroutineAndLeavesNothingOpen) {
  Pair pair;
  pair.await(pair.receive());
  pair.rig.runtime.reset();

  ASSERT_EQ(pair.results.size(), 1);
  expect_flush_after_the_qp_is_gone(pair);
  if (pair.rig.soft) {
    EXPECT_EQ(pair.rig.soft->counts().open_qps + pair.rig.soft->counts().open_cqs, 0);
  }
}

TEST(EndpointTest, DestroyingTheQueueWaitsUntilEveryCoroutineHasResumed) {
  Pair pair({.workers = 1});
  for (unsigned count = 0; count < 8; ++count) pair.await(pair.receive());
  pair.queue = {};

  EXPECT_EQ(pair.results.size(), 8);
  EXPECT_EQ(pair.steps.all().back(), "closed");
  EXPECT_EQ(pair.queue_closed.all(), std::vector{0});
}

Detached drop_queue_after_a_write(Pair& pair) {
  std::ignore = co_await pair.write();
  const OperationQueue dropped = std::move(pair.queue);
}

TEST(EndpointTest, ACoroutineMayDestroyItsOwnQueue) {
  Pair pair({.workers = 1});
  pair.await(pair.receive());
  drop_queue_after_a_write(pair);

  ASSERT_TRUE(pair.queue_closed.reaches(1));
  EXPECT_EQ(pair.results.size(), 1);
  EXPECT_EQ(pair.queue_closed.at(0), 0);
}

void close_in_the_way(unsigned way, Pair& pair) {
  if (way == 0) pair.near.close();
  if (way == 1) pair.queue.close();
  if (way == 2) pair.queue.queue().close();
  if (way == 3) pair.queue = {};
}

TEST(EndpointTest, EveryAwaitThatRacesWithACloseResumesOnce) {
  const unsigned rounds = device_under_test() == "soft" ? 48 : 4;
  for (unsigned round = 0; round < rounds; ++round) {
    std::atomic<unsigned> started = 0;
    std::atomic<unsigned> ended = 0;
    Pair pair({.workers = 1}, {.dispatch = static_cast<Dispatch>(round % 3)});
    {
      const auto post = [&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          if (started - ended < 8) {
            ++started;
            write_once(pair.near, ended);
          }
          std::this_thread::yield();
        }
      };
      const std::array posters{std::jthread(post), std::jthread(post)};
      ASSERT_TRUE(eventually([&] { return ended > round; }));
      close_in_the_way(round % 4, pair);
      ASSERT_TRUE(pair.steps.reaches(2));
    }
    EXPECT_EQ(ended, started) << "round " << round;
  }
}

}  // namespace
}  // namespace cqrt::test

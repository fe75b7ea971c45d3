// Shared queues, endpoints, messages and timers, as a C program sees them. The C++ tests cover the
// layer itself; these cover what the translation could get wrong.

#include <cqrt/cqrt_c.h>
#include <cqrt/testing_c.h>
#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>

#include "tests/c/echo_service.h"
#include "tests/c/results.h"
#include "tests/support/allocations.h"
#include "tests/support/waiting.h"

// C structs are filled as C fills them: what is not named is zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace cqrt::test {
namespace {

/// An operation that remembers how it completed.
struct Request : cqrt_endpoint_operation {
  Request() : cqrt_endpoint_operation() { on_complete = record; }
  static void record(cqrt_endpoint_operation* operation, const ibv_wc* entry) {
    auto& self = *static_cast<Request*>(operation);
    self.status = entry->status;
    ++self.completions;
  }

  ibv_wc_status status = IBV_WC_FATAL_ERR;
  unsigned completions = 0;
};

/// The user data of one endpoint.
struct End {
  static End& of(void* user) { return *static_cast<End*>(user); }
  static ibv_qp* create_qp(void* user, ibv_qp_init_attr* attributes) {
    of(user).asked = *attributes;
    return cqrt_testing_create_qp(of(user).pd, attributes);
  }
  static void destroy_qp(void* user, ibv_qp* qp) {
    EXPECT_EQ(cqrt_testing_destroy_qp(qp), 0);
    ++of(user).destroyed;
  }
  static void count(void* user, cqrt_endpoint* endpoint, cqrt_message*) {
    EXPECT_EQ(endpoint, of(user).handle);
    ++of(user).messages;
  }
  static void keep(void* user, cqrt_endpoint* endpoint, cqrt_message* message) {
    of(user).kept = cqrt_message_keep(message);
    EXPECT_EQ(message->data, of(user).kept.data) << "the callback can still read it";
    EXPECT_EQ(cqrt_message_keep(message).data, nullptr) << "there is only one owner";
    count(user, endpoint, message);
  }
  static void note_close(void* user, cqrt_endpoint* endpoint) {
    EXPECT_EQ(cqrt_endpoint_qp(endpoint), nullptr);
    EXPECT_EQ(of(user).destroyed, 1U);
    ++of(user).closed;
  }

  [[nodiscard]] cqrt_endpoint_stats stats() const {
    cqrt_endpoint_stats stats{.struct_size = sizeof(stats)};
    EXPECT_OK(cqrt_endpoint_get_stats(handle, &stats));
    return stats;
  }

  ibv_pd* pd = nullptr;
  cqrt_endpoint* handle = nullptr;
  ibv_qp_init_attr asked{};
  cqrt_message kept{};
  std::atomic<unsigned> messages = 0;
  std::atomic<unsigned> destroyed = 0;
  std::atomic<unsigned> closed = 0;
};

/// Unless a test asks for threads, it drives the only core itself, so that callbacks run only
/// inside `runs_until`.
class CConnectionsTest : public ::testing::Test {
 public:
  void TearDown() override {
    cqrt_shared_queues_destroy(queues);
    end_runtime();
    cqrt_timer_destroy(timer);
    for (End* end : {&client, &server}) {
      cqrt_message_drop(&end->kept);
      cqrt_endpoint_unref(end->handle);
    }
    cqrt_shared_receives_release(receives);
    if (pd != nullptr) {
      EXPECT_EQ(cqrt_testing_dereg_mr(region), 0);
      EXPECT_EQ(cqrt_testing_dealloc_pd(pd), 0) << "a QP, an SRQ or a region is left";
    }
    cqrt_device_release(device);
    cqrt_soft_release(soft);
  }

  static CConnectionsTest& of(void* user) { return *static_cast<CConnectionsTest*>(user); }

  static const char* test_device() {
    const char* const name = std::getenv("CQRT_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
    return name != nullptr ? name : "soft";
  }

  void start(const char* device_name = test_device(), std::size_t host_cores = 1) {
    const cqrt_runtime_options options{.struct_size = sizeof(options), .host_cores = host_cores};
    ASSERT_OK(cqrt_runtime_create(nullptr, &options, &runtime));
    ASSERT_OK(cqrt_device_open(runtime, device_name, nullptr, &device));
    client.pd = server.pd = pd = cqrt_testing_alloc_pd(cqrt_device_context(device));
    ASSERT_NE(pd, nullptr);
    region = cqrt_testing_reg_mr(pd, text.data(), text.size(), IBV_ACCESS_LOCAL_WRITE);
    ASSERT_NE(region, nullptr);
    buffer = {reinterpret_cast<std::uintptr_t>(text.data()), 5, region->lkey};
    const cqrt_shared_queues_options shared{.struct_size = sizeof(shared),
                                            .user = this,
                                            .on_error = record_error,
                                            .on_closed = count_call,
                                            .name = "clients"};
    ASSERT_OK(cqrt_shared_queues_create(runtime, device, &shared, &queues));
  }

  void start_soft() {
    start("soft");
    ASSERT_OK(cqrt_soft_of(cqrt_device_context(device), &soft));
  }

  void share_receives() {
    const cqrt_shared_receives_options options{
        .struct_size = sizeof(options), .buffers = 64, .size = 128};
    ASSERT_OK(cqrt_shared_receives_create(device, pd, &options, &receives));
  }

  static cqrt_endpoint_options options_for(End& end, cqrt_endpoint_options options = {}) {
    options.struct_size = sizeof(options);
    options.user = &end;
    if (options.create_qp == nullptr) options.create_qp = End::create_qp;
    options.destroy_qp = End::destroy_qp;
    options.on_closed = End::note_close;
    return options;
  }

  int open(End& end, const cqrt_endpoint_options& given = {}) const {
    const cqrt_endpoint_options options = options_for(end, given);
    return cqrt_endpoint_open(queues, &options, &end.handle);
  }

  void connect(const cqrt_endpoint_options& for_server = {.on_message = End::count},
               const cqrt_endpoint_options& for_client = {}) {
    ASSERT_OK(open(server, for_server));
    ASSERT_OK(open(client, for_client));
    ASSERT_OK(
        cqrt_testing_connect(cqrt_endpoint_qp(client.handle), cqrt_endpoint_qp(server.handle), -1));
  }

  int send(Request& request, std::int64_t limit_ns = 0) {
    const ibv_send_wr wr{
        .sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 77};
    return cqrt_endpoint_post_send(client.handle, &request, &wr, limit_ns);
  }

  int receive(const End& end, Request& request, std::int64_t limit_ns = 0) {
    const ibv_recv_wr wr{.sg_list = &buffer, .num_sge = 1};
    return cqrt_endpoint_post_receive(end.handle, &request, &wr, limit_ns);
  }

  template <typename Condition>
  [[nodiscard]] bool runs_until(const Condition& condition) const {
    const auto turn = [&] {
      if (!condition()) cqrt_core_poll(cqrt_runtime_core(runtime, 0), 64, 0);
      return condition();
    };
    return eventually(std::cref(turn));  // By reference, which does not allocate.
  }

  [[nodiscard]] cqrt_shared_receives_stats receives_stats() const {
    cqrt_shared_receives_stats stats{.struct_size = sizeof(stats)};
    EXPECT_OK(cqrt_shared_receives_get_stats(receives, &stats));
    return stats;
  }

  void end_runtime() { cqrt_runtime_destroy(std::exchange(runtime, nullptr)); }
  static void count_call(void* user) { ++of(user).calls; }
  static void record_error(void* user, const cqrt_error* error) {
    of(user).codes.add(static_cast<int>(error->code));
  }

  cqrt_runtime* runtime = nullptr;
  cqrt_device* device = nullptr;
  cqrt_soft* soft = nullptr;
  cqrt_shared_queues* queues = nullptr;
  cqrt_shared_receives* receives = nullptr;
  cqrt_timer* timer = nullptr;
  ibv_pd* pd = nullptr;
  ibv_mr* region = nullptr;
  std::array<char, 8> text{"hello"};
  ibv_sge buffer{};
  End client;
  End server;
  std::array<Request, 8> requests;
  std::atomic<unsigned> calls = 0;
  Journal<int> codes;
};

TEST_F(CConnectionsTest, AServiceWrittenInCEchoesForManyClientsAndEndsWithEveryBufferBack) {
  start(test_device(), /*host_cores=*/0);
  EXPECT_EQ(run_echo_service(runtime, device, /*clients=*/20, /*rounds=*/50), 1000U);
}

TEST_F(CConnectionsTest, AMessageThatIsNotKeptGoesBackWhenItsCallbackReturns) {
  start();
  connect({.on_message = End::count, .receives = CQRT_SET(2)});
  for (Request& request : requests) {
    ASSERT_OK(send(request));
    ASSERT_TRUE(runs_until([&] { return request.completions == 1; }));
    EXPECT_EQ(request.status, IBV_WC_SUCCESS);
  }
  ASSERT_TRUE(runs_until([&] { return server.messages == requests.size(); }));
  EXPECT_EQ(server.stats().messages, requests.size());
  EXPECT_EQ(server.stats().messages_held, 0U);
}

TEST_F(CConnectionsTest, ASnapshotListsEndpointsAndSrqs) {
  start();
  share_receives();
  connect({.on_message = End::keep, .name = "server", .shared_receives = receives});
  ASSERT_OK(send(requests[0]));
  ASSERT_TRUE(runs_until([&] { return server.messages == 1 && requests[0].completions == 1; }));
  cqrt_stats* stats = nullptr;
  ASSERT_OK(cqrt_stats_create(runtime, &stats));
  cqrt_message_drop(&server.kept);

  cqrt_endpoint_stats busiest{.struct_size = sizeof(busiest)};
  EXPECT_OK(cqrt_stats_get_endpoint(stats, 0, 0, &busiest));
  EXPECT_STREQ(busiest.name, "server");
  EXPECT_EQ(busiest.messages_held, 1U);
  cqrt_shared_receives_stats srq{.struct_size = sizeof(srq)};
  EXPECT_OK(cqrt_stats_get_shared_receives(stats, 0, &srq));
  EXPECT_EQ(srq.low_water, 63U);
  EXPECT_EQ(cqrt_stats_get_endpoint(stats, 0, 8, &busiest), -EINVAL);
  EXPECT_EQ(cqrt_stats_get_shared_receives(stats, 1, &srq), -EINVAL);
  cqrt_stats_destroy(stats);
}

TEST_F(CConnectionsTest, AKeptMessageHoldsItsBufferUntilAnotherThreadDropsACopy) {
  start();
  share_receives();
  connect({.on_message = End::keep, .shared_receives = receives});
  ASSERT_OK(send(requests[0]));
  ASSERT_TRUE(runs_until([&] { return server.messages == 1; }));
  cqrt_message message = std::exchange(server.kept, {});
  EXPECT_EQ(std::string(static_cast<char*>(message.data), message.length), "hello");
  EXPECT_EQ(message.buffer.addr, reinterpret_cast<std::uintptr_t>(message.data));
  EXPECT_EQ(message.buffer.length, 5U);
  EXPECT_EQ(message.completion.imm_data, 77U);
  EXPECT_EQ(server.stats().messages_held, 1U);
  const cqrt_shared_receives_stats stats = receives_stats();
  EXPECT_EQ(stats.buffers, 64U);
  EXPECT_EQ(stats.posted, 63U);
  EXPECT_EQ(stats.held, 1U);
  EXPECT_EQ(stats.messages, 1U);

  std::thread([message]() mutable {
    cqrt_message_drop(&message);
    EXPECT_EQ(message.data, nullptr);
    cqrt_message_drop(&message);
  }).join();
  EXPECT_TRUE(runs_until([&] { return receives_stats().held == 0; }));
}

TEST_F(CConnectionsTest, HandlesAndMessagesOutliveTheRuntime) {
  start();
  share_receives();
  connect({.on_message = End::keep, .shared_receives = receives});
  cqrt_shared_receives_release(std::exchange(receives, nullptr));
  ASSERT_OK(cqrt_timer_create(cqrt_endpoint_queue(client.handle), count_call, this, &timer));
  ASSERT_OK(send(requests[0]));
  ASSERT_OK(receive(client, requests[1]));
  ASSERT_TRUE(runs_until([&] { return server.messages == 1; }));
  end_runtime();

  EXPECT_EQ(client.closed + server.closed, 2U);
  EXPECT_EQ(requests[1].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(std::memcmp(server.kept.data, "hello", 5), 0);
  EXPECT_TRUE(fails(send(requests[2]), ECANCELED, "endpoint is closing"));
  EXPECT_TRUE(fails(cqrt_timer_start(timer, 0), ECANCELED, "closed"));
  EXPECT_EQ(cqrt_queue_cq(cqrt_endpoint_queue(client.handle)), nullptr);
  EXPECT_EQ(client.stats().sends, 1U);
  End late{.pd = pd};
  EXPECT_EQ(open(late), -ECANCELED) << cqrt_last_error();
  cqrt_endpoint_shutdown(client.handle, hour_ns);
  cqrt_endpoint_close(client.handle);
}

TEST_F(CConnectionsTest, RequestsMessagesAndTimersAllocateNothing) {
  start_soft();
  share_receives();
  connect({.on_message = End::keep, .shared_receives = receives});
  ASSERT_OK(cqrt_timer_create(cqrt_endpoint_queue(client.handle), count_call, this, &timer));
  const auto run = [&](unsigned rounds) {
    for (unsigned round = 0; round < rounds; ++round) {
      Request request;
      ASSERT_OK(send(request, hour_ns));
      ASSERT_OK(cqrt_timer_start(timer, 0));
      const unsigned due = calls + 1;
      ASSERT_TRUE(runs_until(
          [&] { return request.completions == 1 && server.messages == due && calls == due; }));
      cqrt_message_drop(&server.kept);
    }
  };
  run(200);
  const std::uint64_t before = allocations_of_this_thread();
  ASSERT_GT(before, 0U);
  run(1000);
  EXPECT_EQ(allocations_of_this_thread(), before);
}

TEST_F(CConnectionsTest, SendsWaitForRoomAndAShutdownLetsThemFinish) {
  start_soft();
  connect({.on_message = End::count}, {.sends = 2});
  ASSERT_OK(cqrt_soft_hang(soft));
  for (Request& request : requests) ASSERT_OK(send(request, INT64_MAX));
  const cqrt_endpoint_stats stats = client.stats();
  EXPECT_EQ(stats.outstanding, 2U);
  EXPECT_EQ(stats.waiting, 6U);
  EXPECT_EQ(stats.waits, 1U);

  cqrt_endpoint_shutdown(client.handle, INT64_MAX);
  Request late;
  EXPECT_TRUE(fails(send(late), ECANCELED, "closing"));
  ASSERT_OK(cqrt_soft_resume(soft));
  ASSERT_TRUE(runs_until([&] { return client.closed == 1; }));
  for (const Request& request : requests) EXPECT_EQ(request.status, IBV_WC_SUCCESS);
  EXPECT_EQ(late.completions, 0U);
}

TEST_F(CConnectionsTest, SendsFromACallbackGoOutTogetherUnlessTheFlagForbidsIt) {
  start();
  const auto send_all = [](void* user) {
    for (Request& request : of(user).requests) EXPECT_OK(of(user).send(request));
  };
  for (const std::uint64_t flags : {0, int{CQRT_ENDPOINT_NO_CHAIN}}) {
    connect({.on_message = End::count}, {.flags = flags});
    ASSERT_OK(cqrt_queue_post(cqrt_endpoint_queue(client.handle), send_all, this));
    ASSERT_TRUE(runs_until([&] { return client.stats().sends == requests.size(); }));
    EXPECT_EQ(client.stats().post_calls, flags == 0 ? 1 : requests.size());
    for (End* end : {&client, &server}) {
      cqrt_endpoint_shutdown(end->handle, hour_ns);
      ASSERT_TRUE(runs_until([&] { return end->closed == 1; }));
      cqrt_endpoint_unref(std::exchange(end->handle, nullptr));
      end->closed = end->destroyed = 0;
    }
  }
}

TEST_F(CConnectionsTest, AMissedLimitClosesTheEndpointAndMarksThatOperation) {
  start();
  connect();
  ASSERT_OK(receive(client, requests[0]));
  ASSERT_OK(receive(client, requests[1], /*limit_ns=*/1));
  ASSERT_TRUE(runs_until([&] { return client.closed == 1; }));
  EXPECT_EQ(requests[0].status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(requests[1].status, IBV_WC_RESP_TIMEOUT_ERR);
}

TEST_F(CConnectionsTest, AnOperationIsRefusedWhileOutstandingAndMayBeMovedAfterwards) {
  start();
  connect();
  ASSERT_OK(send(requests[0]));
  EXPECT_TRUE(fails(send(requests[0]), EBUSY, "outstanding"));
  ASSERT_TRUE(runs_until([&] { return requests[0].completions == 1; }));

  requests[1] = requests[0];
  ASSERT_OK(send(requests[1]));
  ASSERT_TRUE(runs_until([&] { return requests[0].completions + requests[1].completions == 3; }));
  EXPECT_EQ(requests[1].completions, 2U);
}

TEST_F(CConnectionsTest, ABadPostIsRefusedAndNeverCompletes) {
  start();
  connect();
  Request& request = requests[0];
  ibv_send_wr wr{.sg_list = &buffer, .num_sge = 1, .opcode = IBV_WR_SEND};
  cqrt_endpoint_operation blank{};
  EXPECT_TRUE(fails(cqrt_endpoint_post_send(nullptr, &request, &wr, 0), EINVAL, "`endpoint`"));
  EXPECT_TRUE(
      fails(cqrt_endpoint_post_send(client.handle, nullptr, &wr, 0), EINVAL, "`operation`"));
  EXPECT_TRUE(fails(cqrt_endpoint_post_send(client.handle, &blank, &wr, 0), EINVAL, "on_complete"));
  EXPECT_TRUE(
      fails(cqrt_endpoint_post_receive(client.handle, &request, nullptr, 0), EINVAL, "`request`"));
  EXPECT_TRUE(fails(send(request, -1), EINVAL, "limit_ns"));
  EXPECT_TRUE(fails(receive(server, request), EINVAL, "on_message"));
  wr.next = &wr;
  EXPECT_TRUE(fails(cqrt_endpoint_post_send(client.handle, &request, &wr, 0), EINVAL, "`next`"));

  cqrt_shared_queues_close(queues);
  ASSERT_TRUE(runs_until([&] { return calls == 1; }));
  EXPECT_EQ(client.closed + server.closed, 2U);
  EXPECT_EQ(request.completions, 0U);
}

TEST_F(CConnectionsTest, AFailedOpenStoresNullAndDoesNotRunOnClosed) {
  start_soft();
  const auto refuse = [](void*, ibv_qp_init_attr*) -> ibv_qp* {
    errno = ENOSPC;
    return nullptr;
  };
  const auto raise = [](void*, ibv_qp_init_attr*) -> ibv_qp* { throw std::runtime_error("bad"); };
  client.handle = reinterpret_cast<cqrt_endpoint*>(this);
  EXPECT_TRUE(fails(open(client, {.create_qp = refuse, .name = "client-7"}), ENOSPC, "client-7"));
  ASSERT_EQ(std::exchange(client.handle, nullptr), nullptr);
  EXPECT_TRUE(fails(open(client, {.create_qp = raise}), EINTR, "bad"));
  EXPECT_TRUE(fails(open(client, {.sends = 1U << 30}), EINVAL, "CQ"));
  EXPECT_TRUE(fails(open(client, {.receives = CQRT_SET(-1)}), EINVAL, "`receives`"));
  EXPECT_TRUE(fails(cqrt_endpoint_open(queues, nullptr, nullptr), EINVAL, "`options`"));
  cqrt_endpoint_options options{.struct_size = sizeof(options)};
  EXPECT_TRUE(fails(cqrt_endpoint_open(queues, &options, nullptr), EINVAL, "`create_qp`"));
  options.create_qp = End::create_qp;
  EXPECT_TRUE(fails(cqrt_endpoint_open(queues, &options, nullptr), EINVAL, "`destroy_qp`"));
  EXPECT_EQ(client.destroyed, 0U);

  ASSERT_OK(cqrt_soft_fail_call(soft, 1, ENOMEM, "ibv_reg_mr"));
  EXPECT_EQ(open(client, {.on_message = End::count}), -ENOMEM) << cqrt_last_error();
  EXPECT_EQ(client.destroyed, 1U);
  end_runtime();
  EXPECT_EQ(client.closed, 0U);
}

TEST_F(CConnectionsTest, AnOpenThatRunsOutOfMemoryAtAnyPointLeavesNothingBehind) {
  start_soft();
  ASSERT_OK(open(server));
  int result = -1;
  for (int allowed = 0; result != 0; ++allowed) {
    client.destroyed = 0;
    allow_allocations(allowed);
    result = open(client, {.on_message = End::count});
    allow_allocations(any_number);
    ASSERT_TRUE(result == 0 || result == -ENOMEM) << allowed << ": " << cqrt_last_error();
  }
  end_runtime();
  EXPECT_EQ(client.closed, 1U);
}

TEST_F(CConnectionsTest, AnEndpointWhoseHandleNobodyTookClosesWithItsQueues) {
  start(test_device(), /*host_cores=*/0);
  const cqrt_endpoint_options options = options_for(server);
  ASSERT_OK(cqrt_endpoint_open(queues, &options, nullptr));
  EXPECT_EQ(server.closed, 0U);
  cqrt_shared_queues_destroy(std::exchange(queues, nullptr));
  EXPECT_EQ(server.closed, 1U);
  EXPECT_EQ(calls, 1U);
}

TEST_F(CConnectionsTest, AnEndpointThatClosesDuringItsOpenFindsItsHandleStored) {
  start("soft", /*host_cores=*/0);
  struct Doomed : End {
    cqrt_shared_queues* queues = nullptr;
  };
  const auto close_and_create = [](void* user, ibv_qp_init_attr* attributes) {
    cqrt_shared_queues_close(static_cast<Doomed&>(End::of(user)).queues);
    return End::create_qp(user, attributes);
  };
  for (unsigned round = 0; round < 20; ++round) {
    Doomed end;
    end.pd = pd;
    ASSERT_OK(cqrt_shared_queues_create(runtime, device, nullptr, &end.queues));
    cqrt_endpoint_options options = options_for(end, {.create_qp = close_and_create});
    options.on_closed = [](void* user, cqrt_endpoint* endpoint) {
      EXPECT_EQ(endpoint, End::of(user).handle);
      cqrt_endpoint_unref(endpoint);
      ++End::of(user).closed;
    };
    EXPECT_OK(cqrt_endpoint_open(end.queues, &options, &end.handle));
    cqrt_shared_queues_destroy(end.queues);
    EXPECT_EQ(end.closed, 1U);
  }
}

TEST_F(CConnectionsTest, SharedQueuesMayBeDestroyedInTheirOwnOnClosed) {
  start(test_device(), /*host_cores=*/0);
  cqrt_shared_queues_destroy(std::exchange(queues, nullptr));
  const auto destroy = [](void* user) {
    cqrt_shared_queues_destroy(std::exchange(of(user).queues, nullptr));
    count_call(user);
  };
  const cqrt_shared_queues_options options{
      .struct_size = sizeof(options), .user = this, .on_closed = destroy};
  for (const bool with_a_queue : {false, true}) {
    calls = 0;
    ASSERT_OK(cqrt_shared_queues_create(runtime, device, &options, &queues));
    if (with_a_queue) {
      ASSERT_OK(open(client));
    }
    cqrt_shared_queues_close(queues);
    ASSERT_TRUE(eventually([&] { return calls == 1; }));
  }
}

TEST_F(CConnectionsTest, AnOnMessageThatThrowsIsReportedAndItsMessageGoesBack) {
  start();
  connect({.on_message = [](void*, cqrt_endpoint*, cqrt_message*) {
    throw std::runtime_error("bad");
  }});
  ASSERT_OK(send(requests[0]));
  ASSERT_TRUE(runs_until([&] { return codes.size() == 1; }));
  EXPECT_EQ(codes.at(0), -EINTR);
  EXPECT_EQ(server.stats().messages, 1U);
  EXPECT_EQ(server.stats().messages_held, 0U);
}

TEST_F(CConnectionsTest, OptionsReachTheQpAndTheQueueAndZeroMeansTheDefault) {
  start_soft();
  ASSERT_OK(cqrt_shared_receives_create(device, pd, nullptr, &receives));
  EXPECT_EQ(receives_stats().buffers, 4096U);
  connect({.on_message = End::count, .receives = CQRT_SET(3), .sends = 5, .message_size = 4});
  // cqrt may add the same number of slots of its own to each.
  EXPECT_EQ(client.asked.cap.max_send_wr - server.asked.cap.max_send_wr, 64U - 5U);
  EXPECT_EQ(client.asked.cap.max_recv_wr - server.asked.cap.max_recv_wr, 16U - 3U);
  const cqrt_queue* const queue = cqrt_endpoint_queue(server.handle);
  EXPECT_EQ(cqrt_queue_cq(queue), server.asked.send_cq);
  EXPECT_STREQ(cqrt_queue_name(queue), "clients-0");

  ASSERT_OK(send(requests[0]));  // One byte too long.
  ASSERT_TRUE(runs_until([&] { return server.closed == 1; }));
  EXPECT_EQ(server.messages, 0U);
}

TEST_F(CConnectionsTest, BadOptionsOfWhatIsSharedAreRefused) {
  start_soft();
  const auto create = [&](cqrt_shared_queues_options options) {
    options.struct_size = sizeof(options);
    cqrt_shared_queues* made = queues;
    const int result = cqrt_shared_queues_create(runtime, device, &options, &made);
    EXPECT_EQ(made, nullptr);
    return result;
  };
  EXPECT_TRUE(fails(create({.dispatch = CQRT_DISPATCH_PARALLEL}), EINVAL, "parallel"));
  EXPECT_TRUE(fails(create({.dispatch = 9}), EINVAL, "`dispatch`"));
  EXPECT_TRUE(fails(create({.flags = CQRT_QUEUE_DIRECT}), EINVAL, "CQRT_QUEUE_DIRECT"));
  EXPECT_TRUE(fails(create({.flags = CQRT_QUEUE_MAY_BLOCK}), EINVAL, "may block"));
  EXPECT_TRUE(fails(create({.flags = 1U << 20}), E2BIG, "`flags`"));
  EXPECT_TRUE(fails(create({.group = "absent"}), EINVAL, "absent"));
  EXPECT_TRUE(fails(create({.core = CQRT_SET(99)}), EINVAL, "99"));

  EXPECT_TRUE(
      fails(cqrt_shared_receives_create(device, nullptr, nullptr, &receives), EINVAL, "`pd`"));
  ASSERT_OK(cqrt_soft_fail_call(soft, 1, EOPNOTSUPP, "ibv_create_srq"));
  const cqrt_shared_receives_options named{.struct_size = sizeof(named), .name = "inbox"};
  EXPECT_TRUE(
      fails(cqrt_shared_receives_create(device, pd, &named, &receives), EOPNOTSUPP, "inbox"));
  EXPECT_EQ(receives, nullptr);
}

/// A struct as a later header has it.
template <typename Struct>
struct Grown {
  Struct known{.struct_size = sizeof(Grown)};
  std::uint64_t added = 0;
};

TEST_F(CConnectionsTest, OptionsFromANewerHeaderWorkUnlessTheySetWhatIsUnknown) {
  start();
  cqrt_shared_queues_destroy(std::exchange(queues, nullptr));
  Grown<cqrt_shared_queues_options> for_queues{.added = 1};
  EXPECT_EQ(cqrt_shared_queues_create(runtime, device, &for_queues.known, &queues), -E2BIG);
  for_queues.added = 0;
  ASSERT_OK(cqrt_shared_queues_create(runtime, device, &for_queues.known, &queues));

  Grown<cqrt_shared_receives_options> for_receives{.added = 1};
  for_receives.known.buffers = 8;
  EXPECT_EQ(cqrt_shared_receives_create(device, pd, &for_receives.known, &receives), -E2BIG);
  for_receives.added = 0;
  ASSERT_OK(cqrt_shared_receives_create(device, pd, &for_receives.known, &receives));

  EXPECT_TRUE(fails(open(client, {.flags = 2}), E2BIG, "`flags`"));
  Grown<cqrt_endpoint_options> for_endpoint{.known = options_for(client), .added = 1};
  for_endpoint.known.struct_size = sizeof(for_endpoint);
  EXPECT_EQ(cqrt_endpoint_open(queues, &for_endpoint.known, &client.handle), -E2BIG);
  for_endpoint.added = 0;
  ASSERT_OK(cqrt_endpoint_open(queues, &for_endpoint.known, &client.handle));

  Grown<cqrt_endpoint_stats> stats{.added = 1};
  ASSERT_OK(cqrt_endpoint_get_stats(client.handle, &stats.known));
  EXPECT_EQ(stats.added, 0U);
}

TEST_F(CConnectionsTest, NothingPastTheSizeOfAShorterStructIsReadOrWritten) {
  start();
  share_receives();
  cqrt_endpoint_options options = options_for(client, {.flags = ~std::uint64_t{0}});
  options.struct_size = offsetof(cqrt_endpoint_options, flags);
  ASSERT_OK(cqrt_endpoint_open(queues, &options, &client.handle));

  cqrt_endpoint_stats of_endpoint{
      .struct_size = offsetof(cqrt_endpoint_stats, post_calls), .sends = 9, .post_calls = 9};
  ASSERT_OK(cqrt_endpoint_get_stats(client.handle, &of_endpoint));
  EXPECT_EQ(of_endpoint.sends, 0U);
  EXPECT_EQ(of_endpoint.post_calls, 9U);
  cqrt_shared_receives_stats of_receives{
      .struct_size = offsetof(cqrt_shared_receives_stats, posted), .posted = 9};
  ASSERT_OK(cqrt_shared_receives_get_stats(receives, &of_receives));
  EXPECT_EQ(of_receives.buffers, 64U);
  EXPECT_EQ(of_receives.posted, 9U);
}

TEST_F(CConnectionsTest, ATimerOnAPlainQueueIsCancelledRestartedAndDestroyedInItsCallback) {
  start();
  const cqrt_queue_options options{.struct_size = sizeof(options),
                                   .on_completions = cqrt_complete_operations};
  cqrt_queue* queue = nullptr;
  ASSERT_OK(cqrt_queue_create(runtime, device, &options, &queue));
  EXPECT_TRUE(fails(cqrt_timer_create(queue, nullptr, this, &timer), EINVAL, "`function`"));
  const auto fire_twice = [](void* user) {
    if (++of(user).calls == 1) {
      EXPECT_OK(cqrt_timer_start(of(user).timer, -1));
    } else {
      cqrt_timer_destroy(std::exchange(of(user).timer, nullptr));
    }
  };
  ASSERT_OK(cqrt_timer_create(queue, fire_twice, this, &timer));
  EXPECT_FALSE(cqrt_timer_cancel(timer));
  ASSERT_OK(cqrt_timer_start(timer, hour_ns));
  EXPECT_TRUE(cqrt_timer_cancel(timer));

  ASSERT_OK(cqrt_timer_start(timer, hour_ns));
  ASSERT_OK(cqrt_timer_start(timer, 1000));
  EXPECT_TRUE(runs_until([&] { return calls == 2; }));
  cqrt_queue_destroy(queue);
}

TEST_F(CConnectionsTest, ANullHandleGivesEinvalOrZero) {
  cqrt_endpoint_stats of_endpoint{.struct_size = sizeof(of_endpoint)};
  cqrt_shared_receives_stats of_receives{.struct_size = sizeof(of_receives)};
  EXPECT_EQ(cqrt_shared_queues_create(nullptr, nullptr, nullptr, &queues), -EINVAL);
  EXPECT_EQ(cqrt_shared_receives_create(nullptr, nullptr, nullptr, &receives), -EINVAL);
  EXPECT_EQ(cqrt_shared_receives_get_stats(nullptr, &of_receives), -EINVAL);
  EXPECT_EQ(open(client), -EINVAL);
  EXPECT_EQ(cqrt_endpoint_get_stats(nullptr, &of_endpoint), -EINVAL);
  EXPECT_EQ(cqrt_timer_create(nullptr, count_call, this, &timer), -EINVAL);
  EXPECT_EQ(cqrt_timer_start(nullptr, 0), -EINVAL);
  EXPECT_FALSE(cqrt_timer_cancel(nullptr));
  EXPECT_EQ(cqrt_endpoint_ref(nullptr), nullptr);
  EXPECT_EQ(cqrt_endpoint_qp(nullptr), nullptr);
  EXPECT_EQ(cqrt_endpoint_queue(nullptr), nullptr);
  EXPECT_EQ(cqrt_message_keep(nullptr).data, nullptr);
  cqrt_message_drop(nullptr);
  cqrt_endpoint_shutdown(nullptr, 0);
  cqrt_endpoint_close(nullptr);
  cqrt_shared_queues_close(nullptr);
}

}  // namespace
}  // namespace cqrt::test

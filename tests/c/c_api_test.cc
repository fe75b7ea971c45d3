#include <cqrt/cqrt_c.h>
#include <cqrt/testing_c.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "tests/c/echo_daemon.h"
#include "tests/c/results.h"
#include "tests/support/allocations.h"
#include "tests/support/link.h"
#include "tests/support/waiting.h"

// C structs are filled as C fills them: what is not named is zero.
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace cqrt::test {
namespace {

/// User data that counts what is done with it.
struct Probe {
  std::atomic<unsigned> calls = 0;
  std::atomic<unsigned> releases = 0;
  cqrt_subscription* subscription = nullptr;

  static Probe& of(void* user) { return *static_cast<Probe*>(user); }
  static void call(void* user) {
    EXPECT_EQ(of(user).releases, 0U);
    ++of(user).calls;
  }
  static void release(void* user) { ++of(user).releases; }
  [[nodiscard]] bool called(unsigned times) const {
    return eventually([&] { return calls >= times; });
  }
  [[nodiscard]] bool released() const {
    return eventually([&] { return releases == 1; });
  }
};

class CApiTest : public ::testing::Test {
 public:
  void TearDown() override {
    cqrt_queue_destroy(queue);
    cqrt_device_release(device);
    cqrt_runtime_destroy(runtime);
    cqrt_soft_release(soft);
    cqrt_config_destroy(config);
  }

  static CApiTest& of(void* user) { return *static_cast<CApiTest*>(user); }

  void start(const char* yaml = "", cqrt_runtime_options options = {}) {
    options.struct_size = sizeof(options);
    ASSERT_OK(cqrt_config_parse(yaml, nullptr, &config));
    ASSERT_OK(cqrt_runtime_create(config, &options, &runtime));
  }

  void open_test_device() {
    const char* const name = std::getenv("CQRT_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe)
    ASSERT_OK(cqrt_device_open(runtime, name != nullptr ? name : "soft", nullptr, &device));
  }

  void open_soft(const cqrt_device_options* options = nullptr) {
    ASSERT_OK(cqrt_device_open(runtime, "soft", options, &device));
    ASSERT_OK(cqrt_soft_of(cqrt_device_context(device), &soft));
  }

  int create(cqrt_queue_options options = {}) {
    options.struct_size = sizeof(options);
    options.user = this;
    return cqrt_queue_create(runtime, device, &options, &queue);
  }

  void complete(std::uint64_t wr_id, ibv_wc_status status = IBV_WC_SUCCESS) const {
    const ibv_wc entry{.wr_id = wr_id, .status = status};
    EXPECT_OK(cqrt_soft_complete(soft, cqrt_queue_cq(queue), &entry));
  }

  void end_runtime() { cqrt_runtime_destroy(std::exchange(runtime, nullptr)); }
  [[nodiscard]] const cqrt_core* core() const { return cqrt_runtime_core(runtime, 0); }

  static void record(void* user, const cqrt_batch* batch) {
    EXPECT_EQ(batch->queue, of(user).queue);
    for (std::size_t i = 0; i < batch->count; ++i) of(user).ids.add(batch->entries[i].wr_id);
  }
  static void record_error(void* user, cqrt_queue*, const cqrt_error* error) {
    if (error->event != nullptr) of(user).events.add(*error->event);
    of(user).texts.add(error->text);
    of(user).codes.add(static_cast<int>(error->code));
  }
  static void record_close(void* user, cqrt_queue*, int error) { of(user).codes.add(error); }
  static void keep(void* user, const cqrt_batch* batch) { of(user).lease = cqrt_batch_keep(batch); }

  cqrt_config* config = nullptr;
  cqrt_runtime* runtime = nullptr;
  cqrt_device* device = nullptr;
  cqrt_soft* soft = nullptr;
  cqrt_queue* queue = nullptr;
  cqrt_lease lease{};
  Probe probe;
  Latch latch;
  Journal<std::uint64_t> ids;
  Journal<int> codes;
  Journal<std::string> texts;
  Journal<cqrt_device_event> events;
};

struct EntriesSeen {
  Journal<std::uint64_t> ids;
  std::atomic<unsigned> in_place = 0;
  std::atomic<unsigned> stamped = 0;
  std::atomic<unsigned> cqs_made = 0;
};

TEST_F(CApiTest, EntriesAreReadOneACallFromACqThatTheHostMadeOrFromCopies) {
  start();
  for (const char* const provider : {"mlx5", "rxe"}) {
    const bool in_place = std::string(provider) == "mlx5";
    EntriesSeen seen;
    const cqrt_soft_options imitated{.struct_size = sizeof(imitated), .provider = provider};
    ASSERT_OK(cqrt_soft_create(&imitated, &soft));
    cqrt_device_options hooked{.struct_size = sizeof(hooked), .user = &seen};
    hooked.create_cq = [](void* user, ibv_context* context, ibv_cq_init_attr_ex* attributes) {
      ++static_cast<EntriesSeen*>(user)->cqs_made;
      return cqrt_testing_create_cq_ex(context, attributes);
    };
    ASSERT_OK(cqrt_device_attach(runtime, cqrt_soft_context(soft), &hooked, &device));
    cqrt_queue_options options{.struct_size = sizeof(options),
                               .user = &seen,
                               .dispatch = CQRT_DISPATCH_CORE,
                               .flags = CQRT_QUEUE_TIMESTAMPS};
    options.on_entries = [](void* user, cqrt_queue*, cqrt_entries* entries) {
      auto& own = *static_cast<EntriesSeen*>(user);
      EXPECT_EQ(cqrt_entries_timestamp(entries), -1);
      ibv_cq_ex* const entry = cqrt_entries_next(entries);
      EXPECT_EQ(ibv_wc_read_opcode(entry), IBV_WC_SEND);
      own.in_place += cqrt_entries_in_place(entries) ? 1 : 0;
      own.stamped += cqrt_entries_timestamp(entries) > 0 ? 1 : 0;
      own.ids.add(entry->wr_id);
    };
    ASSERT_OK(cqrt_queue_create(runtime, device, &options, &queue));
    for (std::uint64_t id = 1; id <= 3; ++id) complete(id);

    ASSERT_TRUE(seen.ids.reaches(3));
    EXPECT_EQ(seen.ids.all(), (std::vector<std::uint64_t>{1, 2, 3}));
    EXPECT_EQ(cqrt_queue_in_place(queue), in_place);
    EXPECT_EQ(seen.in_place, in_place ? 3 : 0);
    EXPECT_EQ(seen.stamped, seen.in_place);
    EXPECT_EQ(seen.cqs_made, 1);
    cqrt_queue_destroy(std::exchange(queue, nullptr));
    cqrt_device_release(std::exchange(device, nullptr));
    cqrt_soft_release(std::exchange(soft, nullptr));
  }
  EXPECT_EQ(cqrt_entries_next(nullptr), nullptr);
}

TEST_F(CApiTest, ADaemonWrittenInCEchoesRetiresAndClosesFromItsCallbacks) {
  start();
  open_test_device();
  const EchoResult result = run_echo_daemon(runtime, device, 100);
  EXPECT_EQ(result.echoed, 100U);
  EXPECT_EQ(result.flushed, 2U);
  EXPECT_EQ(result.faults, 0U);
}

TEST_F(CApiTest, EveryDispatchDeliversOnceAndAFenceFollows) {
  start();
  open_test_device();
  std::size_t expected = 0;
  for (const unsigned dispatch : {CQRT_DISPATCH_POOL, CQRT_DISPATCH_CORE, CQRT_DISPATCH_PARALLEL}) {
    ASSERT_OK(create({.on_completions = record, .name = "disk", .dispatch = dispatch}));
    EXPECT_STREQ(cqrt_queue_name(queue), "disk");
    {
      Link link(cqrt_queue_cq(queue));
      for (unsigned id = 0; id < 100; ++id) ASSERT_EQ(link.write(id), 0);
      ASSERT_TRUE(ids.reaches(expected += 100));
      Probe fenced;
      ASSERT_OK(cqrt_queue_fence(queue, Probe::call, &fenced));
      ASSERT_TRUE(fenced.called(1));
    }
    cqrt_queue_destroy(std::exchange(queue, nullptr));
    EXPECT_EQ(ids.size(), expected);
  }
}

TEST_F(CApiTest, AWaitGivesEntriesThenTimeoutsAndEndsWhenTheQueueIsDestroyed) {
  start();
  open_test_device();
  ASSERT_OK(cqrt_queue_create(runtime, device, nullptr, &queue));
  std::array<ibv_wc, 4> entries{};
  {
    Link link(cqrt_queue_cq(queue));
    ASSERT_EQ(link.write(7), 0);
    ASSERT_EQ(cqrt_queue_wait(queue, entries.data(), entries.size(), -1), 1);
  }
  EXPECT_EQ(entries[0].wr_id, 7U);
  EXPECT_TRUE(fails(cqrt_queue_wait(queue, entries.data(), 4, 1000), ETIMEDOUT, "timeout"));
  EXPECT_TRUE(fails(cqrt_queue_wait(queue, entries.data(), 0, 0), EINVAL, "room"));

  std::thread waiter([&, held = cqrt_queue_ref(queue)] {
    EXPECT_TRUE(fails(cqrt_queue_wait(held, entries.data(), 4, -1), ECANCELED, "closed"));
    cqrt_queue_unref(held);
  });
  cqrt_queue_destroy(std::exchange(queue, nullptr));
  waiter.join();
  EXPECT_NE(std::strstr(cqrt_last_error(), "room"), nullptr) << "each thread has its own";
}

TEST_F(CApiTest, HandlesAndLeasesOutliveTheRuntime) {
  start();
  open_soft();
  ASSERT_OK(create({.on_completions = keep, .on_closed = record_close}));
  cqrt_core* copy = nullptr;
  ASSERT_OK(cqrt_core_copy(core(), &copy));
  ASSERT_OK(
      cqrt_core_after(copy, hour_ns, Probe::call, &probe, Probe::release, &probe.subscription));
  complete(42);
  end_runtime();

  EXPECT_EQ(codes.all(), std::vector{0});
  EXPECT_EQ(probe.releases, 1U);
  EXPECT_EQ(cqrt_queue_cq(queue), nullptr);
  EXPECT_STREQ(cqrt_device_name(device), "soft");
  EXPECT_TRUE(fails(cqrt_queue_post(queue, Probe::call, &probe), ECANCELED, "cqrt_queue_post"));
  EXPECT_TRUE(fails(cqrt_core_post(copy, Probe::call, &probe), ECANCELED, "cqrt_core_post"));
  EXPECT_TRUE(fails(cqrt_core_every(copy, 1, Probe::call, &probe, Probe::release, nullptr),
                    ECANCELED, "has ended"));
  cqrt_subscription_cancel(probe.subscription);
  cqrt_core_release(copy);
  cqrt_queue_destroy(std::exchange(queue, nullptr));
  EXPECT_EQ(probe.calls, 0U);
  EXPECT_EQ(probe.releases, 1U);

  ASSERT_EQ(lease.count, 1U);
  std::thread([moved = lease]() mutable {
    EXPECT_EQ(moved.entries[0].wr_id, 42U);
    cqrt_lease_drop(&moved);
    EXPECT_EQ(moved.count, 0U);
    cqrt_lease_drop(&moved);
  }).join();
}

TEST_F(CApiTest, AHostDrivesACoreAndNeitherCompletionsNorLeasesAllocate) {
  start("wait: busy", {.host_cores = 1});
  open_soft();
  ASSERT_TRUE(cqrt_core_host_driven(core()));
  ASSERT_OK(create({.on_completions = keep, .depth = 4, .core = CQRT_SET(0)}));
  const auto deliver = [&](std::uint64_t wr_id) {
    complete(wr_id);
    while (cqrt_core_poll(core(), 8, 0) == 0) {
      pollfd ready{.fd = cqrt_core_fd(core()), .events = POLLIN};
      ASSERT_EQ(poll(&ready, 1, 60'000), 1);
    }
    ASSERT_EQ(lease.entries[0].wr_id, wr_id);
    cqrt_lease_drop(&lease);
  };
  for (std::uint64_t wr_id = 0; wr_id < 10; ++wr_id) deliver(wr_id);
  const std::size_t before = allocations_of_this_thread();
  ASSERT_GT(before, 0U);
  for (std::uint64_t wr_id = 0; wr_id < 1000; ++wr_id) deliver(wr_id);
  EXPECT_EQ(allocations_of_this_thread(), before);
}

TEST_F(CApiTest, AHostsLoopLearnsThatItsCoreHasEnded) {
  start("cores: [{count: 1}]", {.host_cores = 1});
  EXPECT_TRUE(fails(cqrt_core_poll(core(), 8, 0), EINVAL, "thread of its own"));
  cqrt_core* hosts = nullptr;
  ASSERT_OK(cqrt_core_copy(cqrt_runtime_core(runtime, 1), &hosts));
  EXPECT_EQ(cqrt_core_cpu(hosts), -1);
  EXPECT_EQ(cqrt_core_numa(hosts), -1);
  std::thread loop([hosts] {
    int result = 0;
    while (result >= 0) result = cqrt_core_poll(hosts, 8, -1);
    EXPECT_TRUE(fails(result, ECANCELED, "has ended"));
  });
  end_runtime();
  loop.join();
  cqrt_core_release(hosts);
}

TEST_F(CApiTest, OnLogMayUseTheRuntimeFromItsFirstLine) {
  // Two threads on one CPU earn a warning.
  const std::string workers = std::to_string(std::thread::hardware_concurrency());
  start(("cores: [{count: 1, workers: " + workers + "}]").c_str(),
        {.user = this, .on_log = [](void* user, cqrt_log_level, const char*) {
           of(user).codes.add(static_cast<int>(cqrt_runtime_core_count(of(user).runtime)));
         }});
  ASSERT_TRUE(codes.reaches(1));
  EXPECT_EQ(codes.at(0), 1);
}

TEST_F(CApiTest, HooksRunOnTheirCoreAndMayUseTheRuntime) {
  start("log_level: debug",
        {.user = this,
         .on_start =
             [](void* user, const cqrt_core* started) {
               EXPECT_EQ(started, of(user).core());
               EXPECT_EQ(cqrt_this_core(), static_cast<int>(cqrt_core_index(started)));
               EXPECT_EQ(sched_getcpu(), cqrt_core_cpu(started));
               of(user).codes.add(1);
               return 0;
             },
         .on_turn = [](void* user, const cqrt_core*) { return ++of(user).probe.calls < 100; },
         .on_exit = [](void* user, const cqrt_core*) { of(user).codes.add(2); },
         .on_log =
             [](void* user, cqrt_log_level level, const char* line) {
               if (level == CQRT_LOG_DEBUG) of(user).texts.add(line);
             }});
  EXPECT_TRUE(probe.called(100));
  EXPECT_EQ(cqrt_this_core(), -ENOENT);
  EXPECT_EQ(cqrt_runtime_core(runtime, cqrt_runtime_core_count(runtime)), nullptr);
  EXPECT_TRUE(fails(cqrt_core_fd(core()), EINVAL, "thread of its own"));
  end_runtime();
  EXPECT_EQ(codes.all(), (std::vector{1, 2}));
  EXPECT_NE(texts.at(0).find("runs on CPU"), std::string::npos);
}

TEST_F(CApiTest, NoExceptionCrossesACall) {
  cqrt_runtime_options options{.struct_size = sizeof(options),
                               .on_start = [](void*, const cqrt_core*) { return -ENOSPC; }};
  EXPECT_TRUE(fails(cqrt_runtime_create(nullptr, &options, &runtime), ENOSPC, "on_start"));
  options.on_start = [](void*, const cqrt_core*) { return EPERM; };  // As pthread calls give it.
  EXPECT_TRUE(fails(cqrt_runtime_create(nullptr, &options, &runtime), EPERM, "on_start"));
  options.on_start = [](void*, const cqrt_core*) -> int { throw 1; };  // NOLINT: on purpose.
  EXPECT_TRUE(fails(cqrt_runtime_create(nullptr, &options, &runtime), EINTR, "threw"));
  EXPECT_EQ(runtime, nullptr);

  allow_allocations(0);
  const int result = cqrt_config_create(&config);
  allow_allocations(any_number);
  EXPECT_TRUE(fails(result, ENOMEM, "out of memory"));
}

TEST_F(CApiTest, AnOperationThatThrowsLosesNoOtherCompletion) {
  start("", {.host_cores = 1});
  open_soft();
  ASSERT_OK(create({.on_completions = cqrt_complete_operations, .on_error = record_error}));
  struct Request : cqrt_operation {
    bool done = false;
  };
  cqrt_operation throwing{[](cqrt_operation*, const ibv_wc*) { throw std::runtime_error("bad"); }};
  Request next{
      {[](cqrt_operation* self, const ibv_wc*) { static_cast<Request*>(self)->done = true; }}};
  complete(cqrt_operation_id(&throwing));
  complete(0);
  complete(cqrt_operation_id(&next));
  ASSERT_TRUE(eventually([&] { return cqrt_core_poll(core(), 8, -1) == 3; }));
  EXPECT_TRUE(next.done);
  EXPECT_EQ(codes.all(), std::vector{-EINTR});
}

TEST_F(CApiTest, ATimerMayCancelItselfAtOnceAndThenReleasesItsUserData) {
  start();
  const auto cancel = [](void* user) {
    Probe::call(user);
    cqrt_subscription_cancel(Probe::of(user).subscription);
  };
  std::array<Probe, 100> timers;
  for (Probe& timer : timers) {
    ASSERT_OK(cqrt_core_every(core(), 1, cancel, &timer, Probe::release, &timer.subscription));
  }
  for (const Probe& timer : timers) {
    ASSERT_TRUE(timer.released());
    EXPECT_EQ(timer.calls, 1U);
  }
}

TEST_F(CApiTest, DetachedWorkGoesOnAndIsReleasedWhenDone) {
  start();
  Probe once;
  ASSERT_OK(cqrt_core_after(core(), 1000, Probe::call, &once, Probe::release, nullptr));
  ASSERT_OK(
      cqrt_core_every(core(), 1000, Probe::call, &probe, Probe::release, &probe.subscription));
  cqrt_subscription_detach(probe.subscription);
  EXPECT_TRUE(probe.called(probe.calls + 3));
  EXPECT_TRUE(once.released());
  EXPECT_EQ(once.calls, 1U);
  end_runtime();
  EXPECT_EQ(probe.releases, 1U);
}

TEST_F(CApiTest, AWatchIsReleasedAfterItsCancelButNotAfterARefusal) {
  start();
  const int fd = eventfd(1, EFD_CLOEXEC);
  const auto ready = [](void* user, std::uint32_t events) {
    EXPECT_EQ(events, EPOLLIN);
    Probe::call(user);
  };
  ASSERT_OK(
      cqrt_core_watch(core(), fd, EPOLLIN, ready, &probe, Probe::release, &probe.subscription));
  Probe refused;
  EXPECT_TRUE(fails(
      cqrt_core_watch(core(), fd, EPOLLIN, ready, &refused, Probe::release, &refused.subscription),
      EEXIST, "already"));
  EXPECT_EQ(refused.subscription, nullptr);
  EXPECT_TRUE(probe.called(1));
  cqrt_subscription_cancel(probe.subscription);
  close(fd);
  EXPECT_TRUE(probe.released());
  end_runtime();
  EXPECT_EQ(refused.calls + refused.releases, 0U);
}

TEST_F(CApiTest, ForwardedEventsReachTheDeviceAndTheQueueAndThenUserDataIsReleased) {
  start();
  const cqrt_soft_options behaviour{.struct_size = sizeof(behaviour), .vectors = 2};
  ASSERT_OK(cqrt_soft_create(&behaviour, &soft));
  ibv_context* const context = cqrt_soft_context(soft);
  EXPECT_EQ(context->num_comp_vectors, 2);
  const cqrt_device_options options{
      .struct_size = sizeof(options),
      .user = &probe,
      .on_event = [](void* user, const cqrt_device_event*) { Probe::call(user); },
      .release = Probe::release};
  ASSERT_OK(cqrt_device_attach(runtime, context, &options, &device));
  cqrt_device* second = nullptr;
  EXPECT_TRUE(fails(cqrt_device_attach(runtime, context, &options, &second), EINVAL, "attached"));
  ASSERT_OK(create({.on_completions = record, .on_error = record_error, .name = "100%s"}));
  {
    const Link link(cqrt_queue_cq(queue));
    ibv_async_event event{.element = {.qp = link.qp()}, .event_type = IBV_EVENT_QP_FATAL};
    ASSERT_OK(cqrt_soft_raise(soft, &event));
    ASSERT_EQ(cqrt_testing_get_async_event(context, &event), 0);
    ASSERT_OK(cqrt_device_forward(device, &event));
    ASSERT_TRUE(codes.reaches(1));
    EXPECT_EQ(events.at(0).qp_num, link.qp()->qp_num);
  }
  EXPECT_EQ(codes.at(0), -ECONNABORTED);
  EXPECT_NE(texts.at(0).find("100%s"), std::string::npos);
  EXPECT_TRUE(probe.called(1));
  cqrt_queue_destroy(std::exchange(queue, nullptr));
  cqrt_device_release(std::exchange(device, nullptr));
  EXPECT_TRUE(probe.released());

  cqrt_soft_counts counts{.struct_size = sizeof(counts)};
  ASSERT_OK(cqrt_soft_get_counts(soft, &counts));
  EXPECT_EQ(counts.open_cqs + counts.open_qps + counts.ack_faults, 0U);
}

TEST_F(CApiTest, DeviceFaultsKeepTheirErrnoAndAFailedCreateCallsNothing) {
  start();
  open_soft();
  const cqrt_queue_options options{.on_error = record_error, .on_closed = record_close};
  ASSERT_OK(cqrt_soft_fail_call(soft, 1, ENOMEM, "ibv_create_cq"));
  EXPECT_TRUE(fails(create(options), ENOMEM, "ibv_create_cq"));
  EXPECT_EQ(queue, nullptr);
  ASSERT_OK(create(options));
  ASSERT_OK(cqrt_soft_fail_call(soft, 1, EOPNOTSUPP, "ibv_resize_cq"));
  EXPECT_TRUE(fails(cqrt_queue_resize(queue, 1000), EOPNOTSUPP, "cqrt_queue_resize"));
  EXPECT_OK(cqrt_queue_resize(queue, 1000));
  EXPECT_GE(cqrt_queue_cq(queue)->cqe, 1000);
  ASSERT_OK(cqrt_soft_kill(soft));
  ASSERT_TRUE(codes.reaches(1));
  EXPECT_EQ(codes.all(), std::vector{-ENODEV});
}

TEST_F(CApiTest, QueuesGoWhereTheirOptionsSay) {
  start("cores: [{group: io}]", {.host_cores = 2});
  open_soft();
  EXPECT_STREQ(cqrt_core_group(core()), "io");
  EXPECT_EQ(cqrt_core_workers(core(), nullptr), 0U);
  EXPECT_TRUE(fails(create({.group = "nowhere"}), EINVAL, "nowhere"));
  EXPECT_EQ(create({.on_completions = record, .flags = CQRT_QUEUE_MAY_BLOCK}), -EINVAL);
  ASSERT_OK(create({.core = CQRT_SET(2)}));
  cqrt_queue* const first = queue;
  ASSERT_OK(create({.with = first}));
  EXPECT_EQ(cqrt_queue_core(queue), 2U);
  cqrt_queue_destroy(first);
}

TEST_F(CApiTest, StatisticsCountCompletionsAndNameAStuckHandler) {
  start("stall_limit: 10ms");
  open_soft();
  ASSERT_OK(create({.on_completions = [](void* user, const cqrt_batch*) { of(user).latch.wait(); },
                    .name = "slow"}));
  complete(1, IBV_WC_REM_ACCESS_ERR);
  cqrt_stats* stats = nullptr;
  cqrt_core_stats of_core{.struct_size = sizeof(of_core)};
  EXPECT_TRUE(latch.holds());
  EXPECT_TRUE(eventually([&] {
    cqrt_stats_destroy(stats);
    return cqrt_stats_create(runtime, &stats) == 0 &&
           cqrt_stats_get_core(stats, 0, &of_core) == 0 && of_core.stuck_count == 1;
  }));
  latch.open();
  EXPECT_EQ(of_core.cpu, cqrt_core_cpu(core()));
  end_runtime();

  EXPECT_EQ(of_core.queues, 1U);
  EXPECT_GT(of_core.batch_size.bucket_count, 0U);
  cqrt_stuck_callback stuck{.struct_size = sizeof(stuck)};
  EXPECT_OK(cqrt_stats_get_stuck(stats, 0, 0, &stuck));
  EXPECT_STREQ(stuck.queue, "slow");
  cqrt_queue_stats of_queue{.struct_size = sizeof(of_queue)};
  EXPECT_EQ(cqrt_stats_queue_count(stats), 1U);
  EXPECT_OK(cqrt_stats_get_queue(stats, 0, &of_queue));
  EXPECT_STREQ(of_queue.name, "slow");
  EXPECT_TRUE(fails(cqrt_stats_get_queue(stats, 1, &of_queue), EINVAL, "only 1"));
  cqrt_stats_destroy(stats);
  ASSERT_OK(cqrt_queue_get_stats(queue, &of_queue));
  EXPECT_EQ(of_queue.completions, 1U);
  EXPECT_EQ(of_queue.errors[IBV_WC_REM_ACCESS_ERR], 1U);
}

cqrt_queue_stats stats_of(const cqrt_queue* queue) {
  cqrt_queue_stats stats{.struct_size = sizeof(stats)};
  EXPECT_OK(cqrt_queue_get_stats(queue, &stats));
  return stats;
}

/// A queue on core 0 whose handler adds a completion for each that it gets, until `calm` is set.
struct SaturatedQueue {
  SaturatedQueue(const CApiTest& test, cqrt_dispatch dispatch, std::uint32_t flags)
      : soft(test.soft) {
    const cqrt_queue_options options{.struct_size = sizeof(options),
                                     .user = this,
                                     .on_completions = handle,
                                     .dispatch = dispatch,
                                     .flags = flags,
                                     .core = CQRT_SET(0)};
    EXPECT_OK(cqrt_queue_create(test.runtime, test.device, &options, &queue));
    // From where the handler runs, so that the ids enter the CQ in order.
    const auto fill = [](void* user) {
      for (int count = 0; count < 64; ++count) static_cast<SaturatedQueue*>(user)->add();
    };
    EXPECT_OK(cqrt_queue_post(queue, fill, this));
  }
  SaturatedQueue(const SaturatedQueue&) = delete;
  SaturatedQueue& operator=(const SaturatedQueue&) = delete;
  ~SaturatedQueue() {
    calm = true;
    cqrt_queue_destroy(queue);
  }

  void add() {
    const ibv_wc entry{.wr_id = added++};
    EXPECT_OK(cqrt_soft_complete(soft, cqrt_queue_cq(queue), &entry));
  }

  static void handle(void* user, const cqrt_batch* batch) {
    SaturatedQueue& self = *static_cast<SaturatedQueue*>(user);
    if (cqrt_this_core() != 0) self.ran_away = true;
    for (const ibv_wc& entry : std::span(batch->entries, batch->count)) {
      EXPECT_EQ(entry.wr_id, self.handled++);
      if (!self.calm) self.add();
    }
  }

  cqrt_soft* soft;
  cqrt_queue* queue = nullptr;
  std::uint64_t added = 0;
  std::uint64_t handled = 0;
  std::atomic<bool> calm = false;
  std::atomic<bool> ran_away = false;
};

TEST_F(CApiTest, ThePoolHoldsASaturatedQueueAndGivesItBackWhenItCools) {
  start("cores: [{count: 1, workers: 1}]");
  open_soft();
  SaturatedQueue hot(*this, CQRT_DISPATCH_POOL, 0);
  EXPECT_TRUE(eventually([&] { return stats_of(hot.queue).holder == CQRT_HOLDER_POOL; }));

  hot.calm = true;
  EXPECT_TRUE(eventually([&] { return stats_of(hot.queue).holder == CQRT_HOLDER_CORE; }));
  const cqrt_queue_stats stats = stats_of(hot.queue);
  EXPECT_GT(stats.loans, 0U);
  EXPECT_EQ(stats.holder_core, 0U);
  EXPECT_EQ(stats.moves, 0U);
}

TEST_F(CApiTest, AWaiterHoldsADirectWaitObject) {
  start();
  open_test_device();
  ASSERT_OK(create({.flags = CQRT_QUEUE_DIRECT}));
  Link link(cqrt_queue_cq(queue));
  ibv_wc entry{};
  std::thread waiter([&] { EXPECT_EQ(cqrt_queue_wait(queue, &entry, 1, -1), 1); });
  EXPECT_TRUE(eventually([&] { return stats_of(queue).holder == CQRT_HOLDER_WAITER; }));
  EXPECT_EQ(link.write(7), 0);
  waiter.join();

  EXPECT_EQ(entry.wr_id, 7U);
  const cqrt_queue_stats stats = stats_of(queue);
  EXPECT_EQ(stats.completions, 1U);
  EXPECT_GT(stats.loans, 0U);
}

TEST_F(CApiTest, ADirectQueueWithAHandlerIsRefused) {
  start();
  open_soft();
  EXPECT_TRUE(
      fails(create({.on_completions = record, .flags = CQRT_QUEUE_DIRECT}), EINVAL, "direct"));
  EXPECT_EQ(queue, nullptr);
}

TEST_F(CApiTest, AnIdleCoreBorrowsOnlyMovableQueuesFromOneThatCannotKeepUp) {
  start("cores: [{count: 2}]");
  open_soft();
  if (cqrt_core_cpu(core()) == cqrt_core_cpu(cqrt_runtime_core(runtime, 1))) {
    GTEST_SKIP() << "two cores on one CPU gain nothing from a move";
  }
  const SaturatedQueue fixed(*this, CQRT_DISPATCH_CORE, 0);
  std::deque<SaturatedQueue> movable;
  while (movable.size() < 3) movable.emplace_back(*this, CQRT_DISPATCH_CORE, CQRT_QUEUE_MOVABLE);

  EXPECT_TRUE(eventually([&] {
    return std::ranges::any_of(movable, [](const SaturatedQueue& one) {
      const cqrt_queue_stats stats = stats_of(one.queue);
      return one.ran_away && stats.core == 0 && stats.holder_core == 1 && stats.moves != 0;
    });
  }));
  for (const SaturatedQueue& one : movable) EXPECT_EQ(cqrt_queue_core(one.queue), 0U);
  EXPECT_FALSE(fixed.ran_away);
  EXPECT_EQ(stats_of(fixed.queue).moves, 0U);
}

TEST_F(CApiTest, ConfigsComeFromFilesSectionsAndText) {
  const std::string path = ::testing::TempDir() + "c_api_" + std::to_string(getpid()) + ".yaml";
  EXPECT_TRUE(fails(cqrt_config_load(path.c_str(), nullptr, &config), ENOENT, path.c_str()));
  EXPECT_TRUE(fails(cqrt_config_parse("\nbudgit: 1", nullptr, &config), EINVAL, "budgit"));
  EXPECT_EQ(config, nullptr);

  FILE* const file = std::fopen(path.c_str(), "we");
  ASSERT_NE(file, nullptr);
  EXPECT_GE(std::fputs("port: 1\nrdma:\n  budget: 7\n  cores: [{cpus: 2-3, wait: busy}]\n", file),
            0);
  EXPECT_EQ(std::fclose(file), 0);
  EXPECT_OK(cqrt_config_load(path.c_str(), "rdma", &config));
  unlink(path.c_str());
  cqrt_settings settings{.struct_size = sizeof(settings)};
  cqrt_core_entry entry{.struct_size = sizeof(entry)};
  ASSERT_OK(cqrt_config_get(config, &settings));
  ASSERT_OK(cqrt_config_get_entry(config, 0, &entry));
  EXPECT_EQ(settings.budget.value, 7U);
  EXPECT_EQ(std::vector(entry.cpus, entry.cpus + entry.cpu_count), (std::vector{2U, 3U}));
  EXPECT_EQ(entry.wait.value, CQRT_WAIT_BUSY);
  EXPECT_EQ(entry.numa.is_set, 0U);
}

TEST_F(CApiTest, AConfigBuiltInCodeKeepsEveryFieldAndStartsARuntime) {
  ASSERT_OK(cqrt_config_create(&config));
  const std::array cpus = {5U, 6U, 7U};
  const cqrt_core_entry entry{sizeof(entry), "group",      cpus.data(), 1,           CQRT_SET(0),
                              "near",        CQRT_SET(2),  CQRT_SET(3), &cpus[1],    2,
                              CQRT_SET(1),   CQRT_SET(2),  CQRT_SET(8), CQRT_SET(9), CQRT_SET(10),
                              CQRT_SET(11),  CQRT_SET(12), CQRT_SET(13)};
  ASSERT_OK(cqrt_config_add_entry(config, &entry));
  cqrt_core_entry read{.struct_size = sizeof(read)};
  ASSERT_OK(cqrt_config_get_entry(config, 0, &read));
  EXPECT_STREQ(std::exchange(read.group, entry.group), "group");
  EXPECT_STREQ(std::exchange(read.near, entry.near), "near");
  EXPECT_EQ(std::exchange(read.cpus, entry.cpus)[0], 5U);
  EXPECT_EQ(std::exchange(read.worker_cpus, entry.worker_cpus)[1], 7U);
  EXPECT_EQ(std::memcmp(&read, &entry, sizeof(read)), 0);
  EXPECT_EQ(cqrt_runtime_create(config, nullptr, &runtime), -EINVAL);
  cqrt_config_clear_entries(config);
  EXPECT_EQ(cqrt_config_entry_count(config), 0U);

  const cqrt_settings settings{
      sizeof(settings),      "soft",      CQRT_SET(2),          CQRT_SET(0), CQRT_SET(5),
      CQRT_SET(6),           CQRT_SET(4), CQRT_SET(1),          CQRT_SET(8), CQRT_SET(9),
      CQRT_SET(500'000'000), "",          CQRT_SET(400'000'000)};
  ASSERT_OK(cqrt_config_set(config, &settings));
  const cqrt_settings half_bad{
      .struct_size = sizeof(half_bad), .device = "other", .budget = CQRT_SET(-1)};
  EXPECT_TRUE(fails(cqrt_config_set(config, &half_bad), EINVAL, "`budget` is -1"));
  cqrt_settings now{.struct_size = sizeof(now)};
  ASSERT_OK(cqrt_config_get(config, &now));
  EXPECT_STREQ(std::exchange(now.device, settings.device), "soft");
  EXPECT_STREQ(std::exchange(now.stats_socket, settings.stats_socket), "");
  EXPECT_EQ(std::memcmp(&now, &settings, sizeof(now)), 0);

  const cqrt_settings calm{
      .struct_size = sizeof(calm), .wait = CQRT_SET(CQRT_WAIT_EVENT), .all_cores = CQRT_SET(0)};
  ASSERT_OK(cqrt_config_set(config, &calm));
  ASSERT_OK(cqrt_runtime_create(config, nullptr, &runtime));
  ASSERT_OK(cqrt_device_open(runtime, nullptr, nullptr, &device));
  EXPECT_STREQ(cqrt_device_name(device), "soft");
  EXPECT_EQ(cqrt_device_port(device), 1U);
  EXPECT_EQ(cqrt_device_port(nullptr), 0U);
}

TEST_F(CApiTest, AnOlderCallersStructIsNeitherReadNorWrittenPastItsSize) {
  start();
  open_soft();
  const cqrt_queue_options options{
      .struct_size = offsetof(cqrt_queue_options, depth), .name = "old", .dispatch = 99};
  ASSERT_OK(cqrt_queue_create(runtime, device, &options, &queue));
  EXPECT_GE(cqrt_queue_cq(queue)->cqe, 256);

  cqrt_queue_stats stats{.struct_size = offsetof(cqrt_queue_stats, completions), .completions = 77};
  ASSERT_OK(cqrt_queue_get_stats(queue, &stats));
  EXPECT_STREQ(stats.name, "old");
  EXPECT_EQ(stats.completions, 77U);
  EXPECT_EQ(stats.struct_size, offsetof(cqrt_queue_stats, completions));
}

TEST_F(CApiTest, TheHolderLiesBeyondTheReleasedStatsAndIsNotWrittenForTheirCaller) {
  constexpr std::size_t released_size = 352;
  static_assert(offsetof(cqrt_queue_stats, holder) == released_size || sizeof(void*) != 8);
  start("", {.host_cores = 2});
  open_soft();
  ASSERT_OK(create({.core = CQRT_SET(1)}));
  cqrt_queue_stats stats{
      .struct_size = offsetof(cqrt_queue_stats, holder), .holder = 77, .moves = 77};
  ASSERT_OK(cqrt_queue_get_stats(queue, &stats));
  EXPECT_TRUE(stats.core == 1 && stats.holder == 77 && stats.moves == 77);

  stats.struct_size = sizeof(stats);
  ASSERT_OK(cqrt_queue_get_stats(queue, &stats));
  EXPECT_EQ(stats.holder, CQRT_HOLDER_CORE);
  EXPECT_EQ(stats.holder_core, 1U);
  EXPECT_EQ(stats.loans + stats.moves, 0U);
}

TEST_F(CApiTest, ParallelCallsItsFunctionOnceOnTheCallersThreadAndMayBeNested) {
  start("cores: [{count: 1, workers: 2}]");
  open_soft();
  static constexpr auto nest = [](void* user) {
    EXPECT_OK(cqrt_parallel([](void* inner) { of(inner).codes.add(gettid()); }, user));
  };
  ASSERT_OK(cqrt_parallel(nest, this));
  EXPECT_EQ(codes.all(), std::vector{gettid()});

  ASSERT_OK(create({.on_completions = [](void* user, const cqrt_batch*) {
    EXPECT_OK(cqrt_parallel(nest, user));
    of(user).codes.add(gettid());
  }}));
  complete(1);
  ASSERT_TRUE(codes.reaches(3));
  EXPECT_EQ(codes.at(1), codes.at(2));
}

TEST_F(CApiTest, ParallelRefusesNullAndReportsWhatItsFunctionThrows) {
  EXPECT_TRUE(fails(cqrt_parallel(nullptr, nullptr), EINVAL, "`function`"));
  const auto throw_text = [](void*) { throw std::invalid_argument("bad sum"); };
  EXPECT_TRUE(fails(cqrt_parallel(throw_text, nullptr), EINTR, "threw: bad sum"));
  const auto throw_number = [](void*) { throw 1; };  // NOLINT: on purpose.
  EXPECT_TRUE(fails(cqrt_parallel(throw_number, nullptr), EINTR, "threw"));
}

TEST_F(CApiTest, ANewerCallerIsServedUnlessItAsksForWhatIsNotThere) {
  start();
  open_soft();
  struct {
    cqrt_queue_options known;
    std::uint64_t added;
  } options{{.struct_size = sizeof(options), .name = "new"}, 1};
  EXPECT_TRUE(fails(cqrt_queue_create(runtime, device, &options.known, &queue), E2BIG, "newer"));
  EXPECT_TRUE(fails(create({.flags = 1U << 9U}), E2BIG, "newer"));
  options.added = 0;
  ASSERT_OK(cqrt_queue_create(runtime, device, &options.known, &queue));

  struct {
    cqrt_queue_stats known;
    std::uint64_t added;
  } stats{{.struct_size = sizeof(stats)}, 77};
  ASSERT_OK(cqrt_queue_get_stats(queue, &stats.known));
  EXPECT_STREQ(stats.known.name, "new");
  EXPECT_EQ(stats.added, 0U);
}

TEST_F(CApiTest, BadArgumentsAreNamed) {
  start();
  open_soft();
  for (const std::size_t size : {sizeof(void*), 0UL, 13UL, 1UL << 40U}) {
    const cqrt_queue_options options{.struct_size = size};
    EXPECT_TRUE(fails(cqrt_queue_create(runtime, device, &options, &queue), EINVAL, "struct_size"));
  }
  EXPECT_TRUE(fails(create({.dispatch = 3}), EINVAL, "`dispatch` is 3"));
  EXPECT_TRUE(fails(create({.core = CQRT_SET(1ULL << 32U)}), EINVAL, "`core`"));
  EXPECT_TRUE(fails(cqrt_queue_create(nullptr, device, nullptr, &queue), EINVAL, "`runtime`"));
  EXPECT_TRUE(fails(cqrt_queue_create(runtime, nullptr, nullptr, &queue), EINVAL, "`device`"));
  EXPECT_TRUE(fails(cqrt_queue_create(runtime, device, nullptr, nullptr), EINVAL, "`queue`"));
  EXPECT_TRUE(fails(cqrt_queue_fence(nullptr, Probe::call, &probe), EINVAL, "`queue`"));
  EXPECT_TRUE(fails(cqrt_core_post(core(), nullptr, nullptr), EINVAL, "`function`"));
  EXPECT_TRUE(fails(cqrt_core_every(core(), 0, Probe::call, &probe, nullptr, nullptr), EINVAL,
                    "above zero"));
  cqrt_device* missing = device;
  EXPECT_TRUE(fails(cqrt_device_open(runtime, "nic9", nullptr, &missing), ENODEV, "nic9"));
  EXPECT_EQ(missing, nullptr);

  ASSERT_OK(create());
  const Link link(cqrt_queue_cq(queue));
  cqrt_queue* other = nullptr;
  ASSERT_OK(cqrt_queue_create(runtime, device, nullptr, &other));
  const auto done = [](void*, int) { ADD_FAILURE() << "a refused call ran its callback"; };
  EXPECT_TRUE(fails(cqrt_queue_retire(other, link.qp(), 0, done, nullptr), EINVAL, "send_cq"));
  EXPECT_TRUE(fails(cqrt_queue_retire(queue, link.qp(), -1, done, nullptr), EINVAL, "negative"));
  cqrt_queue_destroy(other);
}

TEST_F(CApiTest, ReleaseDestroysTheQpAfterItsLastCompletionAndThenCallsBack) {
  start();
  open_test_device();
  ASSERT_OK(create({.on_completions = record}));
  struct Connection {
    Link link;
    Journal<std::uint64_t>& steps;
  } connection{Link(cqrt_queue_cq(queue)), ids};
  const auto destroy = [](void* user, ibv_qp* qp) {
    Connection& self = *static_cast<Connection*>(user);
    EXPECT_EQ(qp, self.link.qp());
    self.link.destroy_qp();
    self.steps.add(2);
  };
  const auto released = [](void* user) { static_cast<Connection*>(user)->steps.add(3); };
  ibv_qp* const qp = connection.link.qp();
  ASSERT_EQ(connection.link.receive(1), 0);

  EXPECT_TRUE(
      fails(cqrt_queue_release(queue, qp, 0, nullptr, released, nullptr), EINVAL, "destroy_qp"));
  EXPECT_TRUE(
      fails(cqrt_queue_release(queue, qp, -1, destroy, released, nullptr), EINVAL, "negative"));
  ASSERT_OK(cqrt_queue_release(queue, qp, 0, destroy, released, &connection));

  ASSERT_TRUE(ids.reaches(3));
  EXPECT_EQ(ids.all(), (std::vector<std::uint64_t>{1, 2, 3}));
}

TEST_F(CApiTest, ALimitThatIsSetLiveReportsASlowCallAndASnapshotHasItAndItsWorker) {
  const auto on_slow = [](void* user, const cqrt_slow_call* call) {
    of(user).texts.add(std::string(call->queue) + " on " + call->thread);
  };
  start("{cores: [{workers: 1}], log_level: error}", {.user = this, .on_slow = on_slow});
  open_soft();
  ASSERT_OK(create({.on_completions = record, .name = "disk"}));
  cqrt_settings settings{.struct_size = sizeof(settings), .slow_limit_ns = CQRT_SET(1)};
  ASSERT_OK(cqrt_config_set(config, &settings));
  ASSERT_OK(cqrt_runtime_reconfigure(runtime, config));
  complete(1);
  ASSERT_TRUE(texts.reaches(1));
  EXPECT_EQ(texts.at(0), "disk on cqrt-pool0.0");
  cqrt_config_clear_entries(config);
  EXPECT_TRUE(fails(cqrt_runtime_reconfigure(runtime, config), EINVAL, "'cores'"));
  EXPECT_EQ(cqrt_runtime_reconfigure(runtime, nullptr), -EINVAL);

  cqrt_stats* stats = nullptr;
  ASSERT_OK(cqrt_stats_create(runtime, &stats));
  cqrt_runtime_stats all{.struct_size = sizeof(all)};
  cqrt_slow_call call{.struct_size = sizeof(call)};
  cqrt_worker_stats worker{.struct_size = sizeof(worker)};
  EXPECT_OK(cqrt_stats_get_runtime(stats, &all));
  EXPECT_OK(cqrt_stats_get_slow_call(stats, 0, &call));
  EXPECT_OK(cqrt_stats_get_worker(stats, 0, 0, &worker));
  EXPECT_EQ(all.slow_limit_ns, 1);
  EXPECT_EQ(all.slow_calls, 1U);
  EXPECT_STREQ(call.queue, "disk");
  EXPECT_GT(call.ran_ns, 0);
  EXPECT_GT(worker.working_ns, 0);
  EXPECT_EQ(cqrt_stats_get_worker(stats, 0, 1, &worker), -EINVAL);
  cqrt_stats_destroy(stats);
}

TEST_F(CApiTest, TheRuntimesStatsShowAStuckOnEvent) {
  static Latch stuck;
  start("{stall_limit: 10ms, log_level: off}");
  const cqrt_device_options options{
      .struct_size = sizeof(options),
      .on_event = [](void*, const cqrt_device_event*) { stuck.wait(); }};
  open_soft(&options);
  ASSERT_OK(cqrt_soft_kill(soft));
  cqrt_runtime_stats seen{.struct_size = sizeof(seen)};
  EXPECT_TRUE(eventually([&] {
    cqrt_stats* stats = nullptr;
    EXPECT_OK(cqrt_stats_create(runtime, &stats));
    EXPECT_OK(cqrt_stats_get_runtime(stats, &seen));
    cqrt_stats_destroy(stats);
    return seen.on_event_stuck_ns > 0;
  }));
  EXPECT_TRUE(seen.log_stuck_ns == 0 && seen.dropped_log_lines == 0);
  stuck.open();
}

}  // namespace
}  // namespace cqrt::test

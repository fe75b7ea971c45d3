// The data path of both ends, on the software device.

#include "benchmarks/remote/traffic.h"

#include <cqrt/testing.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "benchmarks/remote/endpoint.h"
#include "tests/support/waiting.h"

namespace cqrt::bench::remote {
namespace {

/// One end, on a core that the test drives.
struct End {
  End(Runtime& runtime, const Device& device, const Spec& spec, Role role)
      : traffic(spec, role, [] {}),
        buffer(device.context(), spec.buffer_bytes(),
               IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE),
        queue(runtime.create_queue(
            device, {.depth = static_cast<unsigned>(spec.qps * spec.cq_entries_per_qp(role)),
                     .budget = 1,
                     .on_completions = [this](Batch batch) { deliver(batch); }})) {
    for (unsigned number = 0; number < spec.qps; ++number) {
      qps.push_back(buffer.create_qp(queue.cq(), std::max(spec.tx_depth, spec.send_depth(role)),
                                     std::max(spec.rx_depth, spec.receive_depth(role)),
                                     spec.inline_size));
      traffic.add(qps.back().get(), number, buffer.mr());
    }
  }

  void deliver(Batch batch) {
    if (deaf) return;
    if (++batches != dropped) traffic.handle(batch);
    if (batches == repeated) traffic.handle(batch);
  }
  [[nodiscard]] Region region() const {
    return {reinterpret_cast<std::uintptr_t>(buffer.data()), buffer.mr().rkey};
  }
  [[nodiscard]] Tally tally() {
    Tally tally;
    traffic.check_payload();
    traffic.add_to(tally);
    return tally;
  }

  bool deaf = false;
  unsigned batches = 0;
  unsigned dropped = 0;
  unsigned repeated = 0;
  Traffic traffic;
  Buffer buffer;
  Queue queue;
  std::vector<OwnedQp> qps;
};

struct Pair {
  explicit Pair(const Spec& spec)
      : client(runtime, device, spec, Role::client),
        listener(runtime, device, spec, Role::listener) {
    check(spec);
    for (unsigned number = 0; number < spec.qps; ++number) {
      testing::connect(client.qps[number].get(), listener.qps[number].get());
    }
    client.traffic.prepare(listener.region());
    listener.traffic.prepare(client.region());
    watches_memory = spec.watches_memory();
  }

  /// Until nothing moves, or for that many turns.
  void run(int turns = 100'000) {
    for (int idle = 0; idle < 4 && turns > 0; --turns) {
      if (watches_memory) {
        listener.traffic.look_at_memory();
        client.traffic.look_at_memory();
      }
      idle = runtime.cores().front().poll() == 0 ? idle + 1 : 0;
    }
  }
  void start_and_run(int turns = 100'000) {
    client.traffic.start();
    run(turns);
  }

  Runtime runtime{{.wait = WaitMode::busy, .log_level = LogLevel::error}, {.host_cores = 1}};
  Device device = runtime.open("soft");
  End client;
  End listener;
  bool watches_memory = false;
};

TEST(TrafficTest, EveryShapeOfStreamDeliversAllItsMessages) {
  struct Shape {
    std::uint32_t size, tx_depth, rx_depth, post_list, signal_interval;
  };
  for (const Operation operation : operations) {
    for (const Shape shape : {Shape{1, 1, 1, 1, 1}, Shape{8, 16, 3, 1, 16}, Shape{65, 10, 70, 4, 2},
                              Shape{5000, 128, 512, 1, 100}}) {
      const Spec spec{.operation = operation,
                      .size = shape.size,
                      .qps = 3,
                      .tx_depth = shape.tx_depth,
                      .rx_depth = shape.rx_depth,
                      .post_list = shape.post_list,
                      .signal_interval = shape.signal_interval,
                      .iterations = 203};
      SCOPED_TRACE(test_name(operation, spec.metric) + " " + describe(spec));
      Pair pair(spec);
      pair.start_and_run();
      const Tally client = pair.client.tally();
      const Tally listener = pair.listener.tally();
      EXPECT_EQ(client.confirmed, 3 * 203U);
      EXPECT_EQ(client.completions, 3 * (202 / shape.signal_interval + 1));
      EXPECT_EQ(listener.arrived, spec.posts_receives(Role::listener) ? 3 * 203U : 0);
      EXPECT_FALSE(client.faults.any() || listener.faults.any())
          << client.faults.first_failure << listener.faults.first_failure;
    }
  }
}

TEST(TrafficTest, OnIwarpCreditsKeepEveryShapeOfStreamGoing) {
  for (const std::uint32_t rx_depth : {1, 2, 5, 7, 70}) {
    Spec spec{.qps = 2, .tx_depth = 64, .rx_depth = rx_depth, .iterations = 203, .iwarp = true};
    for (const std::uint32_t post_list : {1U, rx_depth - spec.credit_size() + 1}) {
      spec.post_list = post_list;
      SCOPED_TRACE(describe(spec));
      Pair pair(spec);
      pair.start_and_run();
      const Tally client = pair.client.tally();
      const Tally listener = pair.listener.tally();
      EXPECT_EQ(listener.arrived, 2 * 203U);
      EXPECT_EQ(client.busy_qps + listener.busy_qps, 0U);
      EXPECT_FALSE(client.faults.any() || listener.faults.any());
    }
  }
}

TEST(TrafficTest, OnIwarpNothingIsSentThatWouldFindNoReceive) {
  Pair pair({.tx_depth = 64, .rx_depth = 8, .iterations = 100, .iwarp = true});
  pair.listener.deaf = true;
  pair.start_and_run();
  EXPECT_EQ(pair.client.tally().posted, 8U);
}

TEST(TrafficTest, EachPingIsTimedOnce) {
  for (const Operation operation : operations) {
    SCOPED_TRACE(test_name(operation, Metric::latency));
    // More than the 256 marks that a plain write can carry.
    Pair pair({operation, Metric::latency, Waiting::polling, 3, 2, 1, 1, 1, 1, 1, 0, 1, 300});
    pair.start_and_run();
    const Tally client = pair.client.tally();
    EXPECT_EQ(client.latencies.histogram.count(), 600U);
    EXPECT_EQ(client.busy_qps, 0U);
    EXPECT_FALSE(client.faults.any() || pair.listener.tally().faults.any());
  }
}

TEST(TrafficTest, ATimedRunEndsOnASignalledRequest) {
  for (int turns = 1; turns < 8; ++turns) {
    Pair pair(
        {.tx_depth = 10, .rx_depth = 9, .signal_interval = 7, .iterations = 0, .duration_ms = 1});
    pair.start_and_run(turns * 5);
    pair.client.traffic.wind_down();
    pair.run();
    const Tally client = pair.client.tally();
    EXPECT_EQ(client.busy_qps, 0U);
    EXPECT_EQ(client.confirmed, client.posted);
    EXPECT_EQ(pair.listener.tally().arrived, client.posted);
  }
}

constexpr Spec twenty_sends{.size = 8, .tx_depth = 4, .rx_depth = 4, .iterations = 20};

TEST(TrafficTest, LostAndRepeatedCompletionsAreCountedAtEitherEnd) {
  Pair pair(twenty_sends);
  pair.client.dropped = pair.listener.dropped = 5;
  pair.client.repeated = pair.listener.repeated = 9;
  pair.start_and_run();
  for (const Tally& tally : {pair.client.tally(), pair.listener.tally()}) {
    EXPECT_EQ(tally.faults.lost, 1U);
    EXPECT_EQ(tally.faults.duplicated, 1U);
  }
}

TEST(TrafficTest, ALostLastCompletionLeavesTheRunUnfinished) {
  Pair pair(twenty_sends);
  pair.client.dropped = 20;
  pair.start_and_run();
  EXPECT_EQ(pair.client.tally().busy_qps, 1U);
  EXPECT_EQ(pair.client.tally().faults.lost, 1U);
}

TEST(TrafficTest, WrongDataIsAFailure) {
  Pair pair(twenty_sends);
  pair.client.buffer.data()[5] = 0;
  pair.start_and_run();
  EXPECT_EQ(pair.listener.tally().faults.first_failure, "QP 0 got the wrong data at byte 5");
}

TEST(TrafficTest, AFailedCompletionStopsTheTraffic) {
  Pair pair({.operation = Operation::write, .iterations = 20});
  pair.client.traffic.prepare({.address = 64, .key = pair.listener.region().key});
  pair.start_and_run();
  const Tally client = pair.client.tally();
  EXPECT_EQ(client.posted, 1U);
  EXPECT_GE(client.faults.failed, 1U);
}

TEST(EndpointTest, RunsForADurationAndOpensOnlyWhatTheTestNeeds) {
  const testing::SoftDevice device;
  const Spec spec{.operation = Operation::write_imm,
                  .waiting = Waiting::events,
                  .qps = 2,
                  .iterations = 0,
                  .duration_ms = 5};
  std::atomic<bool> told = false;
  Endpoint listener(device.context(), spec, Role::listener, {}, [] {});
  Endpoint client(device.context(), spec, Role::client, {}, [&told] { told = true; });
  EXPECT_EQ(listener.remote_access(), IBV_ACCESS_REMOTE_WRITE);
  EXPECT_EQ(client.region().key, 0U);

  for (const unsigned qp : {0, 1}) testing::connect(client.qp(qp), listener.qp(qp));
  listener.prepare(client.region());
  client.prepare(listener.region());
  client.start();
  ASSERT_TRUE(test::eventually([&told] { return told.load(); }));
  const Tally sent = client.finish(true);
  EXPECT_GE(sent.elapsed(), std::chrono::milliseconds(4));
  EXPECT_GT(sent.posted, 0U);
  EXPECT_TRUE(test::eventually([&] { return listener.tally().arrived == sent.posted; }));
  EXPECT_FALSE(sent.faults.any() || listener.finish(true).faults.any());
}

/// Runs a test through `on_entries` at both ends, and returns whether they read in place.
bool runs_on_entries(const testing::SoftDevice& device, Operation operation) {
  const Spec spec{.operation = operation,
                  .waiting = Waiting::events,
                  .size = 8,
                  .qps = 2,
                  .tx_depth = 8,
                  .rx_depth = 8,
                  .iterations = 50,
                  .entries = true};
  Endpoint listener(device.context(), spec, Role::listener, {}, [] {});
  Endpoint client(device.context(), spec, Role::client, {}, [] {});
  for (const unsigned qp : {0, 1}) testing::connect(client.qp(qp), listener.qp(qp));
  listener.prepare(client.region());
  client.prepare(listener.region());
  client.start();
  EXPECT_TRUE(test::eventually(
      [&] { return client.tally().confirmed == 100 && listener.tally().arrived == 100; }));
  for (const Tally& tally : {client.finish(true), listener.finish(true)}) {
    EXPECT_EQ(tally.completions, 100U);
    EXPECT_FALSE(tally.faults.any()) << tally.faults.first_failure;
  }
  return client.in_place() == true && listener.in_place() == true;
}

TEST(EndpointTest, ReadsEntriesInPlaceOnlyWhereThatIsSafeAndSaysWhich) {
  for (const std::string provider : {"mlx5", "rxe"}) {
    const testing::SoftDevice device(testing::SoftOptions::like(provider));
    for (const Operation operation : {Operation::send, Operation::write_imm}) {
      EXPECT_EQ(runs_on_entries(device, operation), provider == "mlx5");
    }
    EXPECT_EQ(device.counts().harmful_calls, 0U) << provider;
    EXPECT_EQ(device.counts().open_qps, 0U) << provider;
  }
}

TEST(EndpointTest, OrderingIsRelaxedUnlessTheTestWatchesMemory) {
  const testing::SoftDevice device;
  for (const Operation operation : operations) {
    for (const Metric metric : {Metric::bandwidth, Metric::latency}) {
      const Endpoint end(device.context(), {operation, metric}, Role::listener, {}, [] {});
      const std::string name = test_name(operation, metric);
      EXPECT_EQ((end.memory_access() & IBV_ACCESS_RELAXED_ORDERING) == 0, name == "write_lat")
          << name;
    }
  }
}

TEST(EndpointTest, OnIwarpAReaderTakesRemoteWritesButGivesNoKey) {
  const testing::SoftDevice device;
  const Endpoint client(device.context(), {.operation = Operation::read, .iwarp = true},
                        Role::client, {}, [] {});
  EXPECT_EQ(client.remote_access(), IBV_ACCESS_REMOTE_WRITE);
  EXPECT_EQ(client.region().key, 0U);
}

}  // namespace
}  // namespace cqrt::bench::remote

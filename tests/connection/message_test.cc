// Messages, from an SRQ and from an endpoint's own receives.

#include <gtest/gtest.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <numeric>
#include <thread>

#include "tests/connection/site.h"
#include "tests/support/allocations.h"

namespace cqrt::test {
namespace {

std::uint64_t value_of(const Message& message) {
  std::uint64_t value = 0;
  std::memcpy(&value, message.bytes().data(), std::min(sizeof(value), message.bytes().size()));
  return value;
}

/// Keeps the messages that it is given.
class Holder {
 public:
  auto keeper() {
    return [this](const Endpoint&, Message message) {
      const std::lock_guard lock(mutex_);
      messages_.push_back(std::move(message));
    };
  }
  [[nodiscard]] bool reaches(std::size_t count) {
    return eventually([&] {
      const std::lock_guard lock(mutex_);
      return messages_.size() >= count;
    });
  }
  std::vector<Message> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(messages_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<Message> messages_;
};

/// With an SRQ, and with receives of the endpoint's own.
class MessageTest : public ::testing::TestWithParam<bool> {
 protected:
  static EndpointOptions receiving(const Site& site, unsigned buffers,
                                   std::function<void(const Endpoint&, Message)> on_message) {
    return {.name = "reader",
            .receives = buffers,
            .shared_receives = GetParam() ? site.receives(buffers) : SharedReceives(),
            .on_message = std::move(on_message),
            .message_size = 64};
  }
};
INSTANTIATE_TEST_SUITE_P(Both, MessageTest, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "shared" : "own"; });

TEST_P(MessageTest, FarMoreMessagesThanBuffersArriveInOrder) {
  Journal<std::uint64_t> values;
  Site site;
  Endpoint reader;
  const auto [near, far] =
      site.connect({}, receiving(site, 8, [&](const Endpoint& from, const Message& message) {
                     EXPECT_EQ(from, reader);
                     EXPECT_EQ(message.bytes().size(), 8);
                     EXPECT_EQ(message.buffer().addr % 64, 0);
                     values.add(value_of(message));
                   }));
  reader = far;
  std::iota(site.words.begin(), site.words.end(), 0);
  for (unsigned index = 0; index < 100; ++index) ASSERT_FALSE(site.send(near, index));

  ASSERT_TRUE(values.reaches(100));
  EXPECT_TRUE(std::ranges::equal(values.all(), std::span(site.words).first(100)));
  EXPECT_EQ(far.stats().messages, 100);
  site.queues = {};
}

TEST_P(MessageTest, AHeldBufferIsReusedOnlyWhenAnotherThreadDropsIt) {
  Site site;
  Holder holder;
  const auto [near, far] = site.connect({}, receiving(site, 4, holder.keeper()));
  std::iota(site.words.begin(), site.words.end(), 0);
  for (unsigned index = 0; index < 6; ++index) ASSERT_FALSE(site.send(near, index));
  ASSERT_TRUE(holder.reaches(4));
  std::vector<Message> first = holder.take();
  EXPECT_EQ(far.stats().messages_held, 4);

  first[1] = {};
  first[3] = std::move(first[2]);
  ASSERT_TRUE(holder.reaches(2));
  EXPECT_EQ(value_of(first[0]), 0);
  EXPECT_EQ(value_of(first[3]), 2);
  EXPECT_EQ(value_of(holder.take().back()), 5);
  EXPECT_EQ(far.stats().messages_held, 2);
}

TEST_P(MessageTest, ItOutlivesItsEndpointAndTheRuntimeAndThenLetsGoOfThePd) {
  Site site;
  Holder holder;
  site.words[0] = 7;
  ASSERT_FALSE(site.send(site.connect({}, receiving(site, 4, holder.keeper())).near, 0));
  ASSERT_TRUE(holder.reaches(1));
  site.queues = {};
  site.rig.runtime.reset();
  site.region.reset();

  EXPECT_EQ(testing::dealloc_pd(site.pd.get()), EBUSY);
  EXPECT_EQ(value_of(holder.take().front()), 7);
  EXPECT_EQ(testing::dealloc_pd(site.pd.release()), 0);
}

TEST_P(MessageTest, ThoseThatArrivedBeforeACloseAreDelivered) {
  std::atomic<unsigned> messages = 0;
  Site site(like(""));
  const auto [near, far] =
      site.connect({}, receiving(site, 8, [&](const Endpoint&, const Message&) { ++messages; }));
  Latch hold;
  far.queue().post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  for (unsigned count = 0; count < 5; ++count) ASSERT_FALSE(site.send(near, 0));
  site.queues.close();
  hold.open();

  site.queues = {};
  EXPECT_EQ(messages, 5);
  EXPECT_EQ(site.statuses(5), Statuses(5, IBV_WC_SUCCESS));
}

TEST_P(MessageTest, OneThatIsTooLongClosesItsEndpointAndTheLogSaysWhy) {
  Site site(like(""));
  const auto [near, far] =
      site.connect({}, receiving(site, 4, [](const Endpoint&, const Message&) { ADD_FAILURE(); }));
  ibv_sge buffer = site.word(0);
  buffer.length = 65;
  ibv_send_wr request = site.write_request(buffer, 0);
  request.opcode = IBV_WR_SEND;
  ASSERT_FALSE(near.post(site.recorded(), request));

  ASSERT_TRUE(eventually([&] { return site.closed == 2; }));
  EXPECT_TRUE(eventually([&] { return site.rig.logged("'reader'", "64 bytes"); }));
}

TEST_P(MessageTest, AWriteWithImmediateDataGivesThatAndNoBytes) {
  Site site;
  Holder holder;
  const Endpoint near = site.connect({}, receiving(site, 4, holder.keeper())).near;
  ibv_sge buffer = site.word(0);
  buffer.length = 800;
  ibv_send_wr request = site.write_request(buffer, 128);
  request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
  request.imm_data = 99;
  ASSERT_FALSE(near.post(site.recorded(), request));

  ASSERT_TRUE(holder.reaches(1));
  const std::vector<Message> messages = holder.take();
  EXPECT_TRUE(messages[0].bytes().empty());
  EXPECT_EQ(messages[0].completion().imm_data, 99);
}

/// Sends a message back from its own buffer.
struct Echo final : Operation {
  void send(const Endpoint& to, Message received) {
    message = std::move(received);
    ibv_sge buffer = message.buffer();
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    request.sg_list = &buffer;
    request.num_sge = 1;
    EXPECT_FALSE(to.post(*this, request));
  }
  void on_complete(const ibv_wc& /*completion*/) override { message = {}; }

  Message message;
};

TEST_P(MessageTest, EchoingAllocatesNothing) {
  std::array<Echo, 8> echoes;
  std::atomic<unsigned> hops = 0;
  std::array<std::uint64_t, 2> allocations{};
  Site site(like(""));
  const EndpointOptions options = receiving(site, 64, [&](const Endpoint& from, Message message) {
    if (hops == 10 || hops == 1000) allocations[hops / 1000] = allocations_of_this_thread();
    if (hops < 1000) echoes[hops % echoes.size()].send(from, std::move(message));
    ++hops;
  });
  ASSERT_FALSE(site.send(site.connect(options, options).near, 0));

  ASSERT_TRUE(eventually([&] { return hops > 1000; }));
  EXPECT_EQ(allocations[0], allocations[1]);
  site.queues = {};
}

TEST(OwnReceivesTest, ARefusedRefillClosesTheEndpoint) {
  Site site(like(""));
  const Endpoint near =
      site.connect({}, {.name = "reader", .on_message = [](const Endpoint&, const Message&) {}})
          .near;
  site.rig.soft->fail_call(1, EIO, "ibv_post_recv");
  ASSERT_FALSE(site.send(near, 0));
  EXPECT_TRUE(eventually([&] { return site.closed == 1; }));
  EXPECT_TRUE(eventually([&] { return site.rig.logged("'reader'", "ibv_post_recv"); }));
}

TEST(SharedReceivesTest, EachMessageGoesToItsOwnEndpointAndRefillsGoOutInLists) {
  constexpr unsigned clients = 20;
  constexpr unsigned each = 16;
  std::atomic<unsigned> messages = 0;
  Site site({.cores = 1, .workers = 1});
  const SharedReceives receives = site.receives(512);
  std::iota(site.words.begin(), site.words.end(), 0);
  for (unsigned client = 0; client < clients; ++client) {
    const auto check = [&, client](const Endpoint&, const Message& message) {
      EXPECT_EQ(value_of(message), client);
      ++messages;
    };
    const Endpoint near = site.connect({}, {.shared_receives = receives, .on_message = check}).near;
    for (unsigned count = 0; count < each; ++count) ASSERT_FALSE(site.send(near, client));
  }
  ASSERT_TRUE(eventually([&] { return messages == clients * each; }));
  site.queues = {};

  const SharedReceivesStats stats = receives.stats();
  EXPECT_EQ(stats.messages, clients * each);
  EXPECT_EQ(stats.held, 0);
  EXPECT_GT(stats.posted, 512 - 16);
  EXPECT_LE(stats.refills, 512 / 64 + clients * each / 16);
  EXPECT_EQ(stats.shortages, 0);
}

TEST(SharedReceivesTest, HeldMessagesAreCountedAndTheLogNamesWhoHoldsThem) {
  Site site;
  Holder holder;
  const SharedReceives receives = site.receives(16);
  const Connection modest = site.connect(
      {}, {.name = "modest", .shared_receives = receives, .on_message = holder.keeper()});
  const Connection hog = site.connect(
      {},
      {.name = "hog\n", .sends = 2, .shared_receives = receives, .on_message = holder.keeper()});
  for (unsigned count = 0; count < 5; ++count) ASSERT_FALSE(site.send(hog.far, 0));  // Never read.
  for (unsigned count = 0; count < 2; ++count) ASSERT_FALSE(site.send(modest.near, 0));
  for (unsigned count = 0; count < 14; ++count) ASSERT_FALSE(site.send(hog.near, 0));

  EXPECT_TRUE(eventually([&] {
    return site.rig.logged("of them by endpoint 'hog\\x0a'", "3 waiting, so its peer may have");
  }));
  ASSERT_TRUE(eventually([&] { return receives.stats().held == 16; }));
  EXPECT_EQ(receives.stats().shortages, 1);
  holder.take();
  EXPECT_EQ(receives.stats().posted, 16);

  // Once it is over, the next one counts.
  EXPECT_TRUE(eventually([&] {
    for (unsigned count = 0; count < 16; ++count) site.send(modest.near, 0);
    EXPECT_TRUE(holder.reaches(16));
    holder.take();
    return receives.stats().shortages > 1;
  }));
}

TEST(SharedReceivesTest, ABurstThatEmptiesItBehindASlowCallbackIsCountedToo) {
  Site site;
  const SharedReceives receives = site.receives(16);
  const auto [near, far] = site.connect(
      {}, {.shared_receives = receives, .on_message = [](const Endpoint&, Message) {}});
  Latch hold;
  far.queue().post([&] { hold.wait(); });
  ASSERT_TRUE(hold.holds());
  for (unsigned count = 0; count < 16; ++count) ASSERT_FALSE(site.send(near, 0));

  EXPECT_TRUE(eventually([&] { return site.rig.logged("'inbox'", "faster than"); }));
  EXPECT_EQ(receives.stats().shortages, 1);
}

TEST(SharedReceivesTest, ARefusedRefillLosesNoBufferAndIsTriedAgain) {
  std::atomic<unsigned> messages = 0;
  Site site(like(""));
  const SharedReceives receives = site.receives(1);
  const auto count = [&](const Endpoint&, const Message&) { ++messages; };
  const Endpoint near = site.connect({}, {.shared_receives = receives, .on_message = count}).near;
  site.rig.soft->fail_call(1, ENOMEM, "ibv_post_srq_recv");
  for (unsigned index = 0; index < 3; ++index) ASSERT_FALSE(site.send(near, 0));
  EXPECT_TRUE(eventually([&] { return messages == 3; }));
  site.queues = {};
}

TEST(SharedReceivesTest, MessagesThatArriveBeforeOpenHasReturnedAreNotLost) {
  Journal<std::uint64_t> values;
  Site site;
  const Endpoint near = site.open();
  std::iota(site.words.begin(), site.words.end(), 0);
  const auto create_and_connect = [&](ibv_qp_init_attr& attributes) {
    ibv_qp* const qp = testing::create_qp(site.pd.get(), &attributes);
    testing::connect(near.qp(), qp);
    for (unsigned index = 0; index < 3; ++index) EXPECT_FALSE(site.send(near, index));
    EXPECT_TRUE(eventually([&] { return site.queues.queues().back().stats().completions == 3; }));
    return qp;
  };
  site.open(
      {.shared_receives = site.receives(8),
       .create_qp = create_and_connect,
       .on_message = [&](const Endpoint&, const Message& each) { values.add(value_of(each)); }});

  ASSERT_TRUE(values.reaches(3));
  EXPECT_EQ(values.all(), (std::vector<std::uint64_t>{0, 1, 2}));
}

TEST(SharedReceivesTest, AnOpenThatFailsGivesBackTheBuffersThatItsQpHasUsed) {
  Site site(like(""));
  const SharedReceives receives = site.receives(4);
  const Endpoint near = site.open();
  const auto use_and_fail = [&](ibv_qp_init_attr& attributes) -> ibv_qp* {
    ibv_qp* const qp = testing::create_qp(site.pd.get(), &attributes);
    testing::connect(near.qp(), qp);
    for (unsigned count = 0; count < 4; ++count) EXPECT_FALSE(site.send(near, 0));
    testing::destroy_qp(qp);
    return nullptr;
  };
  Holder holder;
  EndpointOptions options{.shared_receives = receives, .on_message = holder.keeper()};
  options.create_qp = use_and_fail;
  Latch core;
  site.rig.runtime->cores()[0].post([&] { core.wait(); });
  ASSERT_TRUE(core.holds());
  EXPECT_THROW(site.open(options), Error);

  // The queue sees to them during another open, whose QP might have been theirs and has no SRQ.
  site.open({.create_qp = [&](ibv_qp_init_attr& attributes) {
    core.open();
    EXPECT_TRUE(site.rig.falls_asleep());
    return testing::create_qp(site.pd.get(), &attributes);
  }});
  ASSERT_TRUE(site.rig.falls_asleep());
  ASSERT_GT(receives.stats().refills, 1U);

  options.create_qp = nullptr;
  const Endpoint other = site.connect({}, options).near;
  for (unsigned count = 0; count < 4; ++count) ASSERT_FALSE(site.send(other, 0));
  EXPECT_TRUE(holder.reaches(4));
}

TEST(SharedReceivesTest, ClosingOneQueueEndsItsQpsFirstAndCostsTheSrqNothing) {
  Site site(like(""));
  const SharedReceives receives = site.receives(4);
  Holder holder;
  const EndpointOptions options{.shared_receives = receives, .on_message = holder.keeper()};
  EndpointOptions doomed = options;
  const Endpoint near = site.open();
  // Were the queue closed first, this would come after its last poll.
  doomed.destroy_qp = [&](ibv_qp* qp) {
    EXPECT_FALSE(site.send(near, 0));
    testing::destroy_qp(qp);
  };
  const Endpoint far = site.open(doomed);
  testing::connect(near.qp(), far.qp());
  far.queue().close();
  EXPECT_EQ(site.statuses(1), Statuses{IBV_WC_RETRY_EXC_ERR});

  const Endpoint other = site.connect({}, options).near;
  for (unsigned count = 0; count < 4; ++count) ASSERT_FALSE(site.send(other, 0));
  EXPECT_TRUE(holder.reaches(4));
}

TEST(SharedReceivesTest, TheStatisticsListTheBusiestEndpointsAndKeepTheLowWaterMark) {
  Site site;
  const SharedReceives receives = site.receives(16);
  Holder holder;
  const auto reader = [&](const char* name) {
    return site.connect({},
                        {.name = name, .shared_receives = receives, .on_message = holder.keeper()});
  };
  const auto listed = [&] { return site.rig.runtime->stats().shared_receives.at(0); };
  for (unsigned idle = 0; idle < 10; ++idle) reader("idle");
  const Connection modest = reader("modest");
  const Connection greedy = reader("greedy");
  EXPECT_EQ(listed().stats.low_water, 16U);
  for (unsigned count = 0; count < 15; ++count) {
    ASSERT_FALSE(site.send(count < 3 ? modest.near : greedy.near, 0));
  }
  ASSERT_TRUE(holder.reaches(15));
  ASSERT_EQ(site.statuses(15), Statuses(15, IBV_WC_SUCCESS));
  ASSERT_TRUE(eventually([&] { return listed().stats.running_low && listed().stats.posted == 1; }));

  const QueueStats queue = greedy.far.queue().stats();
  ASSERT_EQ(queue.busiest_endpoints.size(), std::min(queue.endpoints, 8U));
  EXPECT_EQ(queue.busiest_endpoints[0].name, "greedy");
  EXPECT_EQ(queue.busiest_endpoints[0].qp_num, greedy.far.qp()->qp_num);
  EXPECT_EQ(queue.busiest_endpoints[0].stats.messages_held, 12U);
  unsigned endpoints = 0;
  for (const QueueStats& each : site.rig.runtime->stats().queues) endpoints += each.endpoints;
  EXPECT_EQ(endpoints, 24U);

  holder.take();
  EXPECT_TRUE(eventually([&] { return !listed().stats.running_low; }));
  EXPECT_EQ(listed().name, "inbox");
  EXPECT_EQ(listed().stats.low_water, 1U);
  static_cast<void>(site.receives(4));
  EXPECT_EQ(site.rig.runtime->stats().shared_receives.size(), 1U) << "the second has ended";
}

TEST(OwnReceivesTest, ABufferThatAnotherThreadDropsIsPostedWhileItsCallbackStillRuns) {
  Site site(like(""));
  Holder holder;
  Latch hold;
  const auto keep_and_block = [&](const Endpoint& from, Message message) {
    holder.keeper()(from, std::move(message));
    hold.wait();
  };
  const auto [near, far] = site.connect({}, {.receives = 1, .on_message = keep_and_block});
  ASSERT_FALSE(site.send(near, 0));
  ASSERT_TRUE(hold.holds());
  holder.take();
  ASSERT_FALSE(site.send(near, 0));

  EXPECT_EQ(far.stats().messages, 1);
  near.close();  // It would flush a send that was still waiting for a receive.
  site.queues.close();
  hold.open();
  site.queues = {};
  EXPECT_EQ(site.statuses(2), Statuses(2, IBV_WC_SUCCESS));
}

TEST(SharedReceivesTest, BadSetUpIsRefusedWithItsCureAndLeaksNothing) {
  Site site(like(""));
  const Site other(like("efa"));
  EXPECT_TRUE(mentions(error_from([&] { SharedReceives(site.rig.device, other.pd.get()); }), "PD"));
  EXPECT_TRUE(mentions(error_from([&] { SharedReceives({}, site.pd.get()); }), "Device"));
  EXPECT_TRUE(mentions(error_from([&] { std::ignore = site.receives(0); }), "1 or more"));
  const Error none = error_from([&] { std::ignore = other.receives(8); });
  EXPECT_EQ(none.code(), std::errc::operation_not_supported);
  EXPECT_TRUE(mentions(none, "of its own"));

  for (const char* const call : {"ibv_reg_mr", "ibv_create_srq", "ibv_post_srq_recv"}) {
    site.rig.soft->fail_call(1, ENOMEM, call);
    EXPECT_TRUE(mentions(error_from([&] { std::ignore = site.receives(8); }), call));
  }
  site.region.reset();
  EXPECT_EQ(testing::dealloc_pd(site.pd.release()), 0);
}

}  // namespace
}  // namespace cqrt::test

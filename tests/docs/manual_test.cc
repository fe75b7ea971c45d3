// The C++ examples of the manual, which quotes this file.

#include <cqrt/spdlog.h>
#include <gtest/gtest.h>
#include <oneapi/tbb/parallel_for.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <fstream>

#include "tests/support/link.h"
#include "tests/support/rig.h"

namespace {

using namespace std::chrono_literals;
using cqrt::test::eventually;
using cqrt::test::Link;

class Embedding : public ::testing::Test {
 protected:
  void serve(const ibv_wc& /*wc*/) { ++served; }
  static void reconnect(const cqrt::Error& error) { ADD_FAILURE() << error.what(); }
  void forget_client() { ++forgotten; }

  std::atomic<unsigned> served = 0;
  std::atomic<unsigned> forgotten = 0;
  std::shared_ptr<ibv_context> owner = cqrt::testing::open_device("soft");
  ibv_context* context = owner.get();
};

TEST_F(Embedding, AQueueFromCreationToClose) {
  cqrt::Runtime runtime(cqrt::Config::parse("cores: [{count: 1, workers: 1}]"));
  const cqrt::Device device = runtime.attach(context, {.read_events = true});

  cqrt::QueueOptions options{.name = "client-7", .depth = 256};
  options.on_completions = [&](cqrt::Batch batch) {
    for (const ibv_wc& wc : batch) serve(wc);
  };
  options.on_error = [&](const cqrt::Error& error) { reconnect(error); };
  options.on_closed = [&](std::error_code) { forget_client(); };
  const cqrt::Queue queue = runtime.create_queue(device, options);

  Link link(queue.cq());
  ASSERT_EQ(link.receive(1), 0);
  ibv_qp* const qp = link.qp();
  const auto destroy_qp = [&](ibv_qp*) { link.destroy_qp(); };
  std::atomic<unsigned> served_at_release = 0;
  const auto release_buffers = [&] { served_at_release = served.load(); };

  queue.release(qp, destroy_qp, release_buffers);
  queue.close();  // It takes effect after the release, so nothing is lost.

  ASSERT_TRUE(eventually([&] { return forgotten == 1; }));
  EXPECT_EQ(served_at_release, 1U);
}

TEST_F(Embedding, AHandlerThatReadsEntriesInPlace) {
  cqrt::Runtime runtime;
  const auto answer = [&](std::uint64_t, std::uint32_t) { ++served; };
  const auto drop = [](std::uint64_t) { ADD_FAILURE(); };
  cqrt::QueueOptions options;
  options.on_entries = [&](cqrt::Entries entries) {
    for (const cqrt::Entry& entry : entries) {
      if (entry.status() == IBV_WC_SUCCESS) {
        answer(entry.wr_id(), entry.byte_len());
      } else {
        drop(entry.wr_id());
      }
    }
  };
  const cqrt::Queue queue = runtime.create_queue(runtime.attach(context), options);
  cqrt::testing::SoftDevice(context).complete(queue.cq(), {});
  EXPECT_TRUE(eventually([&] { return served == 1; }));
}

TEST_F(Embedding, AHandlerThatSpreadsOverThePool) {
  cqrt::Runtime runtime(cqrt::Config::parse("cores: [{count: 1, workers: 2}]"));
  const std::array<ibv_wc, 100> blocks{};
  const auto check_block = [&](std::size_t index) { serve(blocks.at(index)); };
  const auto verify = [&](cqrt::Batch) {
    cqrt::parallel([&] { tbb::parallel_for(std::size_t{0}, blocks.size(), check_block); });
  };
  const cqrt::Queue queue =
      runtime.create_queue(runtime.attach(context), {.on_completions = verify});
  ASSERT_EQ(Link(queue.cq()).write(1), 0);
  EXPECT_TRUE(eventually([&] { return served == blocks.size(); }));
}

TEST_F(Embedding, ALeaseAndAWaitObject) {
  cqrt::Runtime runtime;
  const cqrt::Device device = runtime.attach(context);
  std::deque<cqrt::Lease> backlog;
  const auto defer = [&](cqrt::Batch batch) { backlog.push_back(batch.keep()); };
  const cqrt::Queue leasing = runtime.create_queue(device, {.on_completions = defer});
  ASSERT_EQ(Link(leasing.cq()).write(5), 0);
  leasing.fence([&] { serve(backlog.at(0)[0]); });

  const cqrt::Queue queue = runtime.create_queue(device, {.name = "reads"});
  ASSERT_EQ(Link(queue.cq()).write(6), 0);
  std::array<ibv_wc, 16> entries{};
  const cqrt::WaitResult result = queue.wait(entries, 30s);
  for (const ibv_wc& wc : std::span(entries).first(result.count)) serve(wc);

  EXPECT_TRUE(eventually([&] { return served == 2; }));
}

TEST_F(Embedding, WorkOnACore) {
  std::atomic<unsigned> done = 0;
  const auto rebalance = [&] { done |= 1U; };
  const auto send_keepalives = [&] { done |= 2U; };
  const auto accept_client = [&] { done |= 4U; };
  const auto ring_doorbells = [&](unsigned /*core*/) { return (done.fetch_or(8U) & 8U) == 0; };
  const int cm_fd = eventfd(1, EFD_CLOEXEC);
  {
    cqrt::RuntimeOptions options;
    options.on_turn = [&](const cqrt::Core& core) { return ring_doorbells(core.index()); };
    const cqrt::Runtime runtime({}, options);

    const cqrt::Core& core = runtime.cores()[0];
    core.post(rebalance);
    const cqrt::Subscription timer = core.every(10ms, send_keepalives);
    const cqrt::Subscription watch = core.watch(cm_fd, EPOLLIN, [&](auto) { accept_client(); });

    EXPECT_TRUE(eventually([&] { return done == 15; }));
  }
  close(cm_fd);
}

TEST_F(Embedding, TheHostsOwnLoop) {
  bool stopping = false;
  const cqrt::Runtime runtime({}, {.host_cores = 1});
  const cqrt::Core& core = runtime.cores()[0];
  core.after(1ms, [&] { stopping = true; }).detach();
  while (!stopping) core.poll(256, 1s);  // Or have your loop call poll(256) when fd() is readable.
  EXPECT_GE(core.fd(), 0);
}

TEST(Testing, ACompletionIsInjectedAndQpsAreConnected) {
  cqrt::test::Journal<ibv_wc_status> statuses;
  const auto serve = [&](cqrt::Batch batch) { statuses.add(batch[0].status); };

  const cqrt::testing::SoftDevice soft;
  cqrt::Runtime runtime(cqrt::Config{});
  const cqrt::Device device = runtime.attach(soft.context());
  cqrt::Queue queue = runtime.create_queue(device, {.depth = 64, .on_completions = serve});

  ibv_wc failure{};
  failure.wr_id = 7;
  failure.status = IBV_WC_RETRY_EXC_ERR;
  soft.complete(queue.cq(), failure);  // serve() gets it

  ASSERT_TRUE(statuses.reaches(1));
  EXPECT_EQ(statuses.at(0), IBV_WC_RETRY_EXC_ERR);

  namespace verbs = cqrt::testing;

  ibv_pd* pd = verbs::alloc_pd(device.context());
  ibv_qp_init_attr attributes{};
  attributes.qp_type = IBV_QPT_RC;
  attributes.send_cq = attributes.recv_cq = queue.cq();
  attributes.cap.max_send_wr = attributes.cap.max_recv_wr = 16;
  attributes.cap.max_send_sge = attributes.cap.max_recv_sge = 1;
  ibv_qp* client = verbs::create_qp(pd, &attributes);
  ibv_qp* server = verbs::create_qp(pd, &attributes);
  verbs::connect(client, server);  // Both are now in RTS.

  EXPECT_EQ(client->state, IBV_QPS_RTS);
  for (ibv_qp* const qp : {client, server}) verbs::destroy_qp(qp);
  verbs::dealloc_pd(pd);
}

/// The examples name files in the current folder.
void enter_a_folder_with_configs() {
  ASSERT_EQ(chdir(::testing::TempDir().c_str()), 0);
  std::ofstream("cqrt.yaml") << "budget: 8";
  std::ofstream("daemon.yaml") << "cqrt: {budget: 16}\nrdma: {budget: 32}";
}

TEST(Configuration, ComesFromAFileASectionTextOrCode) {
  enter_a_folder_with_configs();
  auto from_file = cqrt::Config::load("cqrt.yaml");
  auto from_section = cqrt::Config::load("daemon.yaml", "cqrt");  // one top-level key of your file
  auto from_text = cqrt::Config::parse("cores: all");
  cqrt::Config in_code{.cores = {{.group = "bulk", .count = 2, .workers = 1}}};

  EXPECT_EQ(from_file.budget + from_section.budget, 24U);
  EXPECT_TRUE(from_text.all_cores);
  const cqrt::Config& config = in_code;
  cqrt::Runtime runtime(config, {.on_log = cqrt::log_to(spdlog::default_logger())});
  EXPECT_EQ(runtime.cores().size(), 2U);
}

extern "C" unsigned run_c_examples(ibv_context* context);

TEST_F(Embedding, InC) {
  enter_a_folder_with_configs();
  EXPECT_EQ(run_c_examples(context), 3U);
}

}  // namespace

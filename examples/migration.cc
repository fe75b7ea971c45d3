// One small job, done first with a hand-written completion loop and then with more and more of
// cqrt. docs/migrating.md walks through it.
//
//   migration [DEVICE]    on the software device unless another is named

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>

#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <iostream>
#include <latch>
#include <stdexcept>
#include <string>
#include <tuple>

#include "examples/checked.h"
#include "examples/loopback.h"

namespace {

using example::checked;

constexpr int depth = 64;

/// The daemon's own part, which no step changes. It writes a word to a peer, over and over.
class Connection {
 public:
  static constexpr unsigned writes = 100;

  explicit Connection(ibv_context* context) : memory_(context) {}

  void open(ibv_cq* cq) { std::tie(qp_, peer_) = memory_.connect(cq, cq); }

  void write() {
    ibv_sge source = memory_.buffer(0);
    ibv_send_wr request{};
    request.sg_list = &source;
    request.num_sge = 1;
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.rdma = {memory_.buffer(1).addr, memory_.rkey()};
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(qp_, &request, &refused) != 0) finish();
  }

  void handle(const ibv_wc& wc) {
    if (wc.status != IBV_WC_SUCCESS || ++written_ == writes) return finish();
    write();
  }

  void destroy_qp() {
    cqrt::testing::destroy_qp(qp_);
    cqrt::testing::destroy_qp(peer_);
  }

  [[nodiscard]] ibv_qp* qp() const { return qp_; }
  [[nodiscard]] unsigned written() const { return written_; }
  [[nodiscard]] bool done() const { return done_; }
  void wait_until_done() const { done_.wait(false); }

 private:
  void finish() {
    done_ = true;
    done_.notify_all();
  }

  example::Loopback memory_;
  ibv_qp* qp_ = nullptr;
  ibv_qp* peer_ = nullptr;
  unsigned written_ = 0;
  std::atomic<bool> done_ = false;
};

void by_hand(ibv_context* context, Connection& connection) {
  ibv_comp_channel* channel = checked(ibv_create_comp_channel(context), "ibv_create_comp_channel");
  ibv_cq* cq = checked(ibv_create_cq(context, depth, nullptr, channel, 0), "ibv_create_cq");
  ibv_req_notify_cq(cq, 0);
  connection.open(cq);
  connection.write();

  while (!connection.done()) {
    void* cq_context = nullptr;
    checked(ibv_get_cq_event(channel, &cq, &cq_context), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    ibv_req_notify_cq(cq, 0);
    for (ibv_wc wc{}; ibv_poll_cq(cq, 1, &wc) > 0;) connection.handle(wc);
  }

  connection.destroy_qp();
  ibv_destroy_cq(cq);
  ibv_destroy_comp_channel(channel);
}

void with_wait(ibv_context* context, Connection& connection) {
  cqrt::Runtime runtime;
  const cqrt::Device device = runtime.attach(context);
  const cqrt::Queue queue = runtime.create_queue(device, {.depth = depth});
  connection.open(queue.cq());
  connection.write();

  while (!connection.done()) {
    std::array<ibv_wc, 16> entries{};
    const cqrt::WaitResult result = queue.wait(entries);
    if (result.error) throw std::system_error(result.error);
    for (const ibv_wc& wc : std::span(entries).first(result.count)) connection.handle(wc);
  }

  connection.destroy_qp();
}

cqrt::Queue create_queue(cqrt::Runtime& runtime, ibv_context* context, Connection& connection) {
  const cqrt::Device device = runtime.attach(context, {.read_events = true});
  const auto handler = [&connection](cqrt::Batch batch) {
    for (const ibv_wc& wc : batch) connection.handle(wc);
  };
  const auto report = [](const cqrt::Error& error) { std::cerr << error.what() << '\n'; };
  return runtime.create_queue(
      device, {.name = "peer", .depth = depth, .on_completions = handler, .on_error = report});
}

void end(const cqrt::QueueRef& queue, Connection& connection,
         const std::function<void()>& release_buffers) {
  const auto destroy_qp = [&connection](ibv_qp*) { connection.destroy_qp(); };
  const std::error_code refused = queue.release(connection.qp(), destroy_qp, release_buffers);
  if (refused) throw std::system_error(refused);
}

void with_handler(ibv_context* context, Connection& connection) {
  std::latch released(1);
  cqrt::Runtime runtime;
  const cqrt::Queue queue = create_queue(runtime, context, connection);
  connection.open(queue.cq());
  connection.write();
  connection.wait_until_done();

  end(queue, connection, [&] { released.count_down(); });
  released.wait();
}

void in_the_hosts_loop(ibv_context* context, Connection& connection) {
  bool released = false;
  cqrt::Runtime runtime({}, {.host_cores = 1});
  const cqrt::Core& core = runtime.cores().front();
  const cqrt::Queue queue = create_queue(runtime, context, connection);
  connection.open(queue.cq());
  connection.write();
  while (!connection.done()) core.poll(depth, std::chrono::seconds(1));

  end(queue, connection, [&] { released = true; });
  while (!released) core.poll(depth, std::chrono::seconds(1));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string device = argc > 1 ? argv[1] : "soft";
  const auto run = [&](const char* name, void (*step)(ibv_context*, Connection&)) {
    const std::shared_ptr<ibv_context> context = cqrt::testing::open_device(device);
    Connection connection(context.get());
    step(context.get(), connection);
    std::cout << name << ": " << connection.written() << " writes\n";
    if (connection.written() != Connection::writes) throw std::runtime_error("a write failed");
  };
  // libibverbs' own channel calls need a real device.
  if (device != "soft") run("by hand", by_hand);
  run("with wait", with_wait);
  run("with a handler", with_handler);
  run("in the host's loop", in_the_hosts_loop);
} catch (const std::exception& error) {
  std::cerr << "migration: " << error.what() << '\n';
  return 1;
}

// Sends each line of its input to rpc_server, and prints the reply. docs/rpc.md explains it.
//
//   rpc_client ADDRESS PORT [SECONDS]    each call may take SECONDS (30)

#include <cqrt/connections.h>
#include <cqrt/cqrt.h>
#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <iostream>
#include <utility>

#include "examples/rpc/shared.h"

namespace rpc {
namespace {

Owned<rdma_cm_id> resolve(sockaddr_in address) {
  constexpr int timeout_ms = 5000;
  Owned<rdma_cm_id> id = create_id(nullptr);
  checked(rdma_resolve_addr(id.get(), nullptr, reinterpret_cast<sockaddr*>(&address), timeout_ms),
          "rdma_resolve_addr");
  checked(rdma_resolve_route(id.get(), timeout_ms), "rdma_resolve_route");
  return id;
}

/// A connection that makes one call at a time.
class Client {
 public:
  Client(cqrt::Runtime& runtime, const sockaddr_in& address)
      : id_(resolve(address)),
        device_(runtime.attach(id_->verbs, {.read_events = true})),
        pd_(checked(ibv_alloc_pd(device_.context()), "ibv_alloc_pd")),
        region_(checked(ibv_reg_mr(pd_.get(), &memory_, sizeof(memory_), IBV_ACCESS_LOCAL_WRITE),
                        "ibv_reg_mr")),
        queues_(runtime, device_, {.name = "rpc", .dispatch = cqrt::Dispatch::core}) {
    connect();
    // Only the end of the connection brings another event, and an idle QP gives no sign of that.
    const cqrt::Core& core = runtime.cores()[queue().core()];
    watch_ = core.watch(id_->channel->fd, EPOLLIN, [this](std::uint32_t) {
      rdma_cm_event* event = nullptr;
      if (rdma_get_cm_event(id_->channel, &event) == 0) rdma_ack_cm_event(event);
      server_.close();
    });
  }

  [[nodiscard]] cqrt::QueueRef queue() const { return server_.queue(); }

  cqrt::Task<std::string> call(std::string text, cqrt::Endpoint::Deadline deadline) {
    if (text.size() > max_message) throw std::length_error("the request is too long");
    std::ranges::copy(text, memory_.request.begin());

    cqrt::PendingReceive reply = cqrt::start_receive(server_, buffer(memory_.reply, max_message));
    reply.within(deadline);
    const ibv_wc sent =
        co_await cqrt::send(server_, buffer(memory_.request, text.size())).within(deadline);
    const ibv_wc received = co_await reply;

    if (received.status == IBV_WC_SUCCESS) {
      co_return std::string(memory_.reply.data(), received.byte_len);
    }
    const bool send_tells_why = sent.status != IBV_WC_SUCCESS && sent.status != IBV_WC_WR_FLUSH_ERR;
    throw std::runtime_error(std::string("the call failed: ") +
                             ibv_wc_status_str(send_tells_why ? sent.status : received.status));
  }

 private:
  using Text = std::array<char, max_message>;

  void connect() {
    cqrt::EndpointOptions options;
    options.name = "server";
    options.sends = options.receives = 1;
    options.create_qp = [this](ibv_qp_init_attr& attributes) {
      return rdma_create_qp(id_.get(), pd_.get(), &attributes) == 0 ? id_->qp : nullptr;
    };
    options.destroy_qp = [this](ibv_qp*) { rdma_destroy_qp(id_.get()); };
    server_ = queues_.open(std::move(options));

    rdma_conn_param parameters{};
    parameters.retry_count = parameters.rnr_retry_count = 7;
    checked(rdma_connect(id_.get(), &parameters), "rdma_connect");
  }

  [[nodiscard]] ibv_sge buffer(const Text& text, std::size_t length) const {
    return {reinterpret_cast<std::uintptr_t>(&text), static_cast<std::uint32_t>(length),
            region_->lkey};
  }

  struct {
    Text request;
    Text reply;
  } memory_{};
  Owned<rdma_cm_id> id_;
  cqrt::Device device_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> region_;
  cqrt::Endpoint server_;
  cqrt::SharedQueues queues_;  // After all that its callbacks use.
  cqrt::Subscription watch_;
};

cqrt::Task<> fulfil(std::promise<std::string> promise, cqrt::Task<std::string> task) {
  try {
    promise.set_value(co_await task);
  } catch (...) {
    promise.set_exception(std::current_exception());
  }
}

void call_for_each_line(const sockaddr_in& address, std::chrono::seconds timeout) {
  cqrt::Runtime runtime({.cores = {{.count = 1}}});
  Client client(runtime, address);
  std::cerr << "connected\n";
  for (std::string line; std::getline(std::cin, line);) {
    std::promise<std::string> promise;
    std::future<std::string> reply = promise.get_future();
    cqrt::spawn(client.queue(), fulfil(std::move(promise), client.call(line, timeout)));
    std::cout << reply.get() << '\n';
  }
}

}  // namespace
}  // namespace rpc

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) throw std::invalid_argument("usage: rpc_client ADDRESS PORT [SECONDS]");
  const std::chrono::seconds timeout(argc > 3 ? rpc::parse_number(argv[3]) : 30);
  rpc::call_for_each_line(rpc::parse_address(argv[1], argv[2]), timeout);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rpc_client: " << error.what() << '\n';
  return 1;
}

// Answers each message with the same text in capitals. docs/rpc.md explains it.
//
//   rpc_server ADDRESS PORT    SIGTERM and SIGINT stop it

#include <cqrt/connections.h>
#include <cqrt/cqrt.h>
#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include <cctype>
#include <chrono>
#include <csignal>
#include <iostream>
#include <map>
#include <mutex>
#include <utility>

#include "examples/rpc/shared.h"

namespace rpc {
namespace {

using namespace std::chrono_literals;

constexpr unsigned max_unsent_replies = 64;

cqrt::Task<> answer(cqrt::Endpoint client, cqrt::Message request) {
  for (std::byte& letter : request.bytes()) {
    letter = static_cast<std::byte>(std::toupper(static_cast<int>(letter)));
  }
  co_await cqrt::send(client, request.buffer()).within(10s);
}

void on_request(const cqrt::Endpoint& client, cqrt::Message request) {
  if (client.stats().messages_held <= max_unsent_replies) {
    return cqrt::spawn(answer(client, std::move(request)));
  }
  std::cerr << client.name() + " reads no replies\n";
  client.close();
}

Owned<rdma_cm_id> listen_on(rdma_event_channel* channel, sockaddr_in address) {
  checked(fcntl(channel->fd, F_SETFL, O_NONBLOCK), "fcntl");
  Owned<rdma_cm_id> id = create_id(channel);
  checked(rdma_bind_addr(id.get(), reinterpret_cast<sockaddr*>(&address)), "rdma_bind_addr");
  if (id->verbs == nullptr) throw std::invalid_argument("name the address of one RDMA device");
  checked(rdma_listen(id.get(), /*backlog=*/128), "rdma_listen");
  return id;
}

/// Thread: the one that drives `control`, a host core.
class Server {
 public:
  Server(cqrt::Runtime& runtime, cqrt::Core control, const sockaddr_in& address)
      : control_(std::move(control)),
        channel_(checked(rdma_create_event_channel(), "rdma_create_event_channel")),
        listener_(listen_on(channel_.get(), address)),
        device_(runtime.attach(listener_->verbs, {.read_events = true})),
        pd_(checked(ibv_alloc_pd(device_.context()), "ibv_alloc_pd")),
        receives_(device_, pd_.get(), {.buffers = 1024, .size = max_message}),
        queues_(runtime, device_, {.name = "rpc", .dispatch = cqrt::Dispatch::core}),
        watch_(control_.watch(channel_->fd, EPOLLIN, [this](std::uint32_t) { on_cm_event(); })) {}

  void shut_down() {
    listener_.reset();
    for (const auto& [id, client] : clients_) client.endpoint.shutdown(/*linger=*/2s);
    while (!clients_.empty()) control_.poll(/*budget=*/1, /*timeout=*/1h);
    std::cout << "stopped after " << receives_.stats().messages << " requests\n";
  }

 private:
  struct Client {
    Owned<rdma_cm_id> id;
    cqrt::Endpoint endpoint{};
  };

  void on_cm_event() {
    std::unique_lock lock(cm_mutex_);
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel_.get(), &event) != 0) return;
    const rdma_cm_event_type type = event->event;
    rdma_cm_id* const id = event->id;
    rdma_ack_cm_event(event);
    lock.unlock();

    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) return accept(id);
    if (type == RDMA_CM_EVENT_ESTABLISHED || type == RDMA_CM_EVENT_ADDR_CHANGE) return;
    if (clients_.contains(id)) return clients_.at(id).endpoint.close();
    kill(getpid(), SIGTERM);  // The listener has lost its device.
  }

  void accept(rdma_cm_id* id) {
    Client& client = clients_[id] = {Owned<rdma_cm_id>(id)};
    try {
      client.endpoint = open_endpoint(id);
      rdma_conn_param parameters{};
      parameters.rnr_retry_count = 7;  // Without limit.
      const std::lock_guard lock(cm_mutex_);
      checked(rdma_accept(id, &parameters), "rdma_accept");
    } catch (const std::exception& error) {
      std::cerr << "a client is refused: " << error.what() << '\n';
      rdma_reject(id, nullptr, 0);
      if (client.endpoint) return client.endpoint.close();
      clients_.erase(id);
    }
  }

  cqrt::Endpoint open_endpoint(rdma_cm_id* id) {
    cqrt::EndpointOptions options;
    options.name = "client-" + std::to_string(++accepted_);
    options.shared_receives = receives_;
    options.create_qp = [this, id](ibv_qp_init_attr& attributes) {
      return rdma_create_qp(id, pd_.get(), &attributes) == 0 ? id->qp : nullptr;
    };
    options.destroy_qp = [this, id](ibv_qp*) {
      const std::lock_guard lock(cm_mutex_);
      rdma_destroy_qp(id);
    };
    options.on_message = on_request;
    options.on_closed = [this, id] { control_.post([this, id] { clients_.erase(id); }); };
    return queues_.open(std::move(options));
  }

  const cqrt::Core control_;
  std::mutex cm_mutex_;  // Held for each call of rdma_cm that may touch the QP of an open endpoint.
  Owned<rdma_event_channel> channel_;
  Owned<rdma_cm_id> listener_;
  cqrt::Device device_;
  Owned<ibv_pd> pd_;
  cqrt::SharedReceives receives_;
  std::map<rdma_cm_id*, Client> clients_;
  unsigned accepted_ = 0;
  cqrt::SharedQueues queues_;  // After all that its callbacks use.
  cqrt::Subscription watch_;
};

/// An fd that turns readable when it is time to stop.
int take_signals() {
  sigset_t signals{};
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return checked(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
}

void serve(const sockaddr_in& address) {
  const int signals = take_signals();
  cqrt::Runtime runtime({.cores = {{.count = 1}}}, {.host_cores = 1});
  const cqrt::Core& control = runtime.cores().back();
  Server server(runtime, control, address);

  bool stop = false;
  cqrt::Subscription watch = control.watch(signals, EPOLLIN, [&](std::uint32_t) { stop = true; });
  std::cout << "listening\n" << std::flush;
  while (!stop) control.poll(/*budget=*/1, /*timeout=*/1h);
  watch.cancel();
  server.shut_down();
}

}  // namespace
}  // namespace rpc

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: rpc_server ADDRESS PORT");
  rpc::serve(rpc::parse_address(argv[1], argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "rpc_server: " << error.what() << '\n';
  return 1;
}

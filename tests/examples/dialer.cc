#include "tests/examples/dialer.h"

#include <csignal>
#include <iostream>

#include "examples/blockd/protocol.h"
#include "examples/checked.h"

namespace blockd {

using example::checked;

Dialer::Dialer(const std::string& address) : address_(parse_address(address)) {
  ibv_context* const context = resolve()->verbs;
  pd_ = allocate_pd(context);
  queues_ = cqrt::SharedQueues(runtime_, runtime_.attach(context, {.read_events = true}));
}

rdma_cm_id* Dialer::resolve() {
  constexpr int timeout_ms = 60'000;
  // Without a channel, each call blocks until it is done.
  rdma_cm_id* const id = ids_.emplace_back(create_id(CmChannel())).get();
  checked(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&address_), timeout_ms),
          "rdma_resolve_addr");
  checked(rdma_resolve_route(id, timeout_ms), "rdma_resolve_route");
  return id;
}

cqrt::Endpoint Dialer::connect() {
  rdma_cm_id* const id = resolve();
  cqrt::EndpointOptions options;
  options.create_qp = [this, id](ibv_qp_init_attr& attributes) {
    return rdma_create_qp(id, pd_.get(), &attributes) == 0 ? id->qp : nullptr;
  };
  options.destroy_qp = [id](ibv_qp*) { rdma_destroy_qp(id); };
  cqrt::Endpoint endpoint = queues_.open(options);

  const Hello hello;
  rdma_conn_param parameters{};
  parameters.private_data = &hello;
  parameters.private_data_len = sizeof(hello);
  parameters.responder_resources = RDMA_MAX_RESP_RES;
  parameters.retry_count = parameters.rnr_retry_count = 7;
  checked(rdma_connect(id, &parameters), "rdma_connect");
  return endpoint;
}

void report_and_wait(const std::string& line) {
  sigset_t signals{};
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // cqrt's threads block it too.
  std::cout << line << '\n' << std::flush;
  int signal = 0;
  sigwait(&signals, &signal);
}

}  // namespace blockd

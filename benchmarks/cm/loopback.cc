#include "benchmarks/cm/loopback.h"

#include <cerrno>
#include <random>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "benchmarks/cm/fail.h"
#include "benchmarks/cm/iwarp.h"

namespace cqrt::bench {
namespace {

constexpr int backlog = 16;
constexpr std::chrono::milliseconds patience = std::chrono::seconds(30);
constexpr const char* cure = "the device must be able to reach its own IP address";

std::string new_token() {
  std::random_device source;
  return std::to_string(std::uniform_int_distribution<std::uint64_t>()(source));
}

/// A std::system_error, so that a case which runs out of sockets or memory is skipped.
void check(const char* call, int result) {
  if (result == 0) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), std::string(call) + " failed");
}

rdma_conn_param parameters_for(ibv_qp* qp) {
  prepare_iwarp_qp(qp, IBV_ACCESS_REMOTE_WRITE);
  rdma_conn_param parameters{};
  parameters.qp_num = qp->qp_num;
  return parameters;
}

}  // namespace

IwarpLoopback::IwarpLoopback(const std::string& device)
    : device_(device), token_(new_token()), listener_(channel_.create_id()) {
  check("rdma_bind_addr", rdma_bind_addr(listener_.get(), address_of_device(device).get()));
  check("rdma_listen", rdma_listen(listener_.get(), backlog));
  address_ = Address(*rdma_get_local_addr(listener_.get()));
}

void IwarpLoopback::connect(ibv_qp* active, ibv_qp* passive) {
  constexpr int limit = patience.count();
  rdma_cm_id* const client = ids_.emplace_back(channel_.create_id()).get();
  check("rdma_resolve_addr",
        rdma_resolve_addr(client, address_.with_port(0).get(), address_.get(), limit));
  await({client}, RDMA_CM_EVENT_ADDR_RESOLVED);
  check("rdma_resolve_route", rdma_resolve_route(client, limit));
  await({client}, RDMA_CM_EVENT_ROUTE_RESOLVED);

  rdma_conn_param request = parameters_for(active);
  request.private_data = token_.data();
  request.private_data_len = token_.size();
  check("rdma_connect", rdma_connect(client, &request));

  rdma_cm_id* const server = ids_.emplace_back(await_request()).get();
  rdma_conn_param answer = parameters_for(passive);
  check("rdma_accept", rdma_accept(server, &answer));
  await({client, server}, RDMA_CM_EVENT_ESTABLISHED);
}

OwnedId IwarpLoopback::await_request() {
  for (;;) {
    CmEvent event = next_event();
    if (event.request && event.data.starts_with(token_)) return std::move(event.request);
  }
}

void IwarpLoopback::await(std::vector<const rdma_cm_id*> ids, rdma_cm_event_type wanted) {
  while (!ids.empty()) {
    if (const CmEvent event = next_event(); event.type == wanted) std::erase(ids, event.id);
  }
}

CmEvent IwarpLoopback::next_event() {
  std::optional<CmEvent> event = channel_.next(Clock::now() + patience);
  const std::string what = "connecting " + device_ + " to " + address_.text();
  if (!event) fail(what, ETIMEDOUT, cure);
  if (event->status != 0) {
    fail(what + " (" + rdma_event_str(event->type) + ")", event->status < 0 ? -event->status : EIO,
         cure);
  }
  return std::move(*event);
}

}  // namespace cqrt::bench

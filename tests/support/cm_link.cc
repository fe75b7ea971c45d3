#include "tests/support/cm_link.h"

#include <arpa/inet.h>
#include <poll.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <system_error>

namespace cqrt::test {
namespace {

constexpr int patience_ms = 60'000;

void require(bool done, const char* what) {
  if (!done) throw std::system_error(errno, std::generic_category(), what);
}

/// Returns the id that the event names. It passes over the ends of earlier connections.
rdma_cm_id* await_event(rdma_event_channel* channel, rdma_cm_event_type expected) {
  for (;;) {
    pollfd watched{.fd = channel->fd, .events = POLLIN, .revents = 0};
    if (poll(&watched, 1, patience_ms) != 1) {
      throw std::runtime_error(std::string("gave up waiting for ") + rdma_event_str(expected));
    }
    rdma_cm_event* event = nullptr;
    require(rdma_get_cm_event(channel, &event) == 0, "rdma_get_cm_event");
    const rdma_cm_event_type type = event->event;
    rdma_cm_id* id = event->id;
    rdma_ack_cm_event(event);
    if (type == expected) return id;
    if (type != RDMA_CM_EVENT_DISCONNECTED && type != RDMA_CM_EVENT_TIMEWAIT_EXIT) {
      throw std::runtime_error(std::string(rdma_event_str(type)) + " came in place of " +
                               rdma_event_str(expected));
    }
  }
}

rdma_conn_param parameters_for(const ibv_qp* qp) {
  rdma_conn_param parameters{};
  parameters.responder_resources = parameters.initiator_depth = 1;
  parameters.srq = qp->srq != nullptr ? 1 : 0;
  parameters.qp_num = qp->qp_num;
  return parameters;
}

}  // namespace

const char* siw_address() { return secure_getenv("CQRT_TEST_SIW_ADDRESS"); }

CmLink::CmLink(const char* address) {
  if (address == nullptr) throw std::invalid_argument("no address; is this a guest with siw0?");
  sockaddr_in local{};
  local.sin_family = AF_INET;
  if (inet_pton(AF_INET, address, &local.sin_addr) != 1) {
    throw std::invalid_argument(std::string(address) + " is not an IPv4 address");
  }
  require(rdma_bind_addr(listener_.get(), reinterpret_cast<sockaddr*>(&local)) == 0,
          "rdma_bind_addr");
  if (context() == nullptr) throw std::invalid_argument(std::string("no device has ") + address);
  require(rdma_listen(listener_.get(), 1) == 0, "rdma_listen");
}

void CmLink::connect(ibv_qp* client, ibv_qp* server) {
  rdma_cm_id* near = ends_.emplace_back(make_id(clients_)).get();
  require(rdma_resolve_addr(near, nullptr, rdma_get_local_addr(listener_.get()), patience_ms) == 0,
          "rdma_resolve_addr");
  await_event(clients_.get(), RDMA_CM_EVENT_ADDR_RESOLVED);
  require(rdma_resolve_route(near, patience_ms) == 0, "rdma_resolve_route");
  await_event(clients_.get(), RDMA_CM_EVENT_ROUTE_RESOLVED);

  rdma_conn_param parameters = parameters_for(client);
  require(rdma_connect(near, &parameters) == 0, "rdma_connect");
  rdma_cm_id* far = await_event(servers_.get(), RDMA_CM_EVENT_CONNECT_REQUEST);
  ends_.emplace_back(far, rdma_destroy_id);
  parameters = parameters_for(server);
  require(rdma_accept(far, &parameters) == 0, "rdma_accept");
  await_event(servers_.get(), RDMA_CM_EVENT_ESTABLISHED);
  await_event(clients_.get(), RDMA_CM_EVENT_ESTABLISHED);
}

CmLink::Channel CmLink::make_channel() {
  Channel channel(rdma_create_event_channel(), rdma_destroy_event_channel);
  require(channel != nullptr, "rdma_create_event_channel");
  return channel;
}

CmLink::Id CmLink::make_id(const Channel& channel) {
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  return {id, rdma_destroy_id};
}

}  // namespace cqrt::test

// rdma_cm on sim0.

#include <arpa/inet.h>
#include <rdma/rdma_verbs.h>

#include <thread>

#include "tests/sim/child.h"
#include "tests/sim/sim_rig.h"

namespace cqrt::testing {
namespace {

using Channel = std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)>;
using Id = std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)>;
using Info = std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo*)>;

/// What is left of an event after its ack.
struct Seen {
  rdma_cm_event event;
  std::string data;
};

Channel make_channel() { return {rdma_create_event_channel(), rdma_destroy_event_channel}; }

Id make_id(const Channel& channel) {
  rdma_cm_id* id = nullptr;
  EXPECT_EQ(rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP), 0);
  return {id, rdma_destroy_ep};
}

Info look_up(const char* host, std::uint16_t port, int flags = 0) {
  rdma_addrinfo hints{};
  hints.ai_flags = flags;
  rdma_addrinfo* info = nullptr;
  EXPECT_EQ(rdma_getaddrinfo(host, std::to_string(port).c_str(), &hints, &info), 0);
  return {info, rdma_freeaddrinfo};
}

int bind_to(const Id& id, const char* host, std::uint16_t port) {
  return rdma_bind_addr(id.get(), look_up(host, port)->ai_dst_addr) == 0 ? 0 : errno;
}

std::uint16_t port_of(const Id& id) { return ntohs(rdma_get_src_port(id.get())); }

Seen next_event(const Channel& channel, const char* awaited) {
  rdma_cm_event* event = nullptr;
  if (!becomes_readable(channel->fd) || rdma_get_cm_event(channel.get(), &event) != 0) {
    throw std::runtime_error(std::string("gave up waiting for ") + awaited);
  }
  Seen seen{*event, {}};
  if (const rdma_conn_param& sent = event->param.conn; sent.private_data != nullptr) {
    seen.data.assign(static_cast<const char*>(sent.private_data), sent.private_data_len);
  }
  rdma_ack_cm_event(event);
  return seen;
}

Seen expect(const Channel& channel, rdma_cm_event_type type) {
  Seen seen = next_event(channel, rdma_event_str(type));
  if (seen.event.event != type) throw std::runtime_error(rdma_event_str(seen.event.event));
  return seen;
}

ibv_qp_init_attr small_qp() {
  return {nullptr, nullptr, nullptr, nullptr, {4, 4, 1, 1, 16}, IBV_QPT_RC, 1};
}

void give_qp(const Id& id) {
  ibv_qp_init_attr attributes = small_qp();
  ASSERT_EQ(rdma_create_qp(id.get(), nullptr, &attributes), 0);
}

rdma_conn_param with_data(const std::string& data) {
  return {data.data(), static_cast<std::uint8_t>(data.size()), 2, 3, 0, 7, 7, 0, 0};
}

std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

/// An id that is ready to connect.
Id resolve(const Channel& channel, const char* host, std::uint16_t port) {
  Id id = make_id(channel);
  EXPECT_EQ(rdma_resolve_addr(id.get(), nullptr, look_up(host, port)->ai_dst_addr, 1), 0);
  expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(rdma_resolve_route(id.get(), 1), 0);
  expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  give_qp(id);
  return id;
}

Id dial(const Channel& channel, const char* host, std::uint16_t port) {
  Id id = resolve(channel, host, port);
  EXPECT_EQ(rdma_connect(id.get(), nullptr), 0);
  return id;
}

class Cm : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(bind_to(listener, "0.0.0.0", 0), 0);
    ASSERT_EQ(rdma_listen(listener.get(), 1), 0);
    port = port_of(listener);
  }

  [[nodiscard]] Id take_call() const {
    return {expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST).event.id, rdma_destroy_ep};
  }

  [[nodiscard]] Id accept_call() const {
    Id server = take_call();
    give_qp(server);
    EXPECT_EQ(rdma_accept(server.get(), nullptr), 0);
    return server;
  }

  Channel servers = make_channel();
  Channel clients = make_channel();
  Id listener = make_id(servers);
  std::uint16_t port = 0;
};

TEST_F(Cm, AConnectionCarriesPrivateDataAndParametersAndEndsAtBothEnds) {
  listener->context = this;
  const Id client = resolve(clients, "127.0.0.7", port);
  const std::string hello = "hello";
  rdma_conn_param parameters = with_data(hello);
  ASSERT_EQ(rdma_connect(client.get(), &parameters), 0);

  const Seen request = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id server(request.event.id, rdma_destroy_ep);
  EXPECT_EQ(request.data, padded(hello, 56));
  EXPECT_EQ(request.event.listen_id, listener.get());
  EXPECT_EQ(request.event.param.conn.responder_resources, 3);
  EXPECT_EQ(request.event.param.conn.initiator_depth, 2);
  EXPECT_EQ(server->context, this);
  EXPECT_EQ(server->verbs, client->verbs);
  EXPECT_EQ(server->route.addr.src_sin.sin_addr.s_addr, inet_addr("127.0.0.7"));
  EXPECT_EQ(rdma_get_dst_port(server.get()), rdma_get_src_port(client.get()));

  give_qp(server);
  const std::string welcome(196, 'w');
  parameters = with_data(welcome);
  ASSERT_EQ(rdma_accept(server.get(), &parameters), 0);
  // Before the client's QP is ready for it.
  ASSERT_EQ(post_receive(client->qp, 1), 0);
  ASSERT_EQ(post(server->qp, {{IBV_WR_SEND, 2}}), 0);
  EXPECT_EQ(expect(clients, RDMA_CM_EVENT_ESTABLISHED).data, welcome);
  expect(servers, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(take(client->recv_cq, 1)[0].status, IBV_WC_SUCCESS);

  ASSERT_EQ(post_receive(client->qp, 3), 0);
  ASSERT_EQ(rdma_disconnect(client.get()), 0);
  EXPECT_EQ(flushed_ids_of(take(client->recv_cq, 1)), Ids{3});
  expect(clients, RDMA_CM_EVENT_DISCONNECTED);
  expect(servers, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(rdma_disconnect(server.get()), 0);
  expect(servers, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(Cm, ARejectionHasItsReasonAndItsData) {
  const Id client = dial(clients, "127.0.0.1", port);
  const Id server = take_call();
  ASSERT_EQ(rdma_reject(server.get(), "busy", 4), 0);
  const Seen rejection = expect(clients, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.event.status, 28);
  EXPECT_EQ(rejection.data, padded("busy", 148));
  EXPECT_EQ(client->qp->state, IBV_QPS_ERR);

  listener.reset();
  const Id late = dial(clients, "127.0.0.1", port);
  EXPECT_EQ(expect(clients, RDMA_CM_EVENT_REJECTED).event.status, 8);
}

TEST_F(Cm, ACallerFindsAListenerThatStartsAMomentLater) {
  // A try fails if this thread is kept from its CPU until the caller has given up.
  for (int tries = 0; tries < 20; ++tries) {
    listener = make_id(servers);
    ASSERT_EQ(bind_to(listener, "127.0.0.1", 0), 0);
    const Id client = dial(servers, "127.0.0.1", port_of(listener));
    ASSERT_EQ(rdma_listen(listener.get(), 1), 0);
    const rdma_cm_event seen = next_event(servers, "the request or its rejection").event;
    if (seen.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      rdma_destroy_id(seen.id);
      return;
    }
  }
  FAIL() << "every caller was rejected";
}

TEST_F(Cm, AListenerThatIsDestroyedRejectsTheRequestsThatItHasNotRead) {
  const Id client = dial(clients, "127.0.0.1", port);
  ASSERT_TRUE(becomes_readable(servers->fd));
  listener.reset();
  EXPECT_EQ(expect(clients, RDMA_CM_EVENT_REJECTED).data, padded("", 148));
  EXPECT_TRUE(stays_quiet(servers->fd));
}

TEST_F(Cm, ARequestWhoseCallerHasGoneGetsNoEventAndCannotBeAccepted) {
  Id client = dial(clients, "127.0.0.1", port);
  const Id server = take_call();
  client.reset();
  give_qp(server);
  EXPECT_EQ(rdma_accept(server.get(), nullptr), -1);
  EXPECT_TRUE(stays_quiet(servers->fd));
}

TEST_F(Cm, AServerThatDisconnectsAtOnceStillSeesTheConnectionEstablished) {
  const Id client = dial(clients, "127.0.0.1", port);
  const Id server = accept_call();
  expect(clients, RDMA_CM_EVENT_ESTABLISHED);
  ASSERT_EQ(rdma_disconnect(server.get()), 0);
  expect(servers, RDMA_CM_EVENT_ESTABLISHED);
  expect(servers, RDMA_CM_EVENT_DISCONNECTED);
}

TEST_F(Cm, AConnectErrorIsTheLastEvent) {
  const Id client = dial(clients, "127.0.0.1", port);
  ASSERT_EQ(move_to(client->qp, IBV_QPS_ERR), 0);
  const Id server = accept_call();
  expect(clients, RDMA_CM_EVENT_CONNECT_ERROR);
  expect(servers, RDMA_CM_EVENT_REJECTED);
  EXPECT_TRUE(stays_quiet(clients->fd));
}

TEST_F(Cm, AnIdMayHoldOneCqForBothDirections) {
  const Id id = make_id(clients);
  ASSERT_EQ(bind_to(id, "127.0.0.1", 0), 0);
  id->send_cq_channel = id->recv_cq_channel = ibv_create_comp_channel(id->verbs);
  id->send_cq = id->recv_cq = ibv_create_cq(id->verbs, 8, nullptr, id->recv_cq_channel, 0);
  give_qp(id);
  EXPECT_EQ(id->qp->send_cq, id->qp->recv_cq);
}

TEST_F(Cm, AChildThatDestroysAnIdLeavesItsParentTheEvents) {
  const Id id = make_id(clients);
  ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, look_up("127.0.0.1", 1)->ai_dst_addr, 1), 0);
  Child([&id](const Child& parent) { parent.tell(rdma_destroy_id(id.get())); }).hear<int>();
  EXPECT_EQ(expect(clients, RDMA_CM_EVENT_ADDR_RESOLVED).event.id, id.get());
}

TEST_F(Cm, AListenerOnEveryIpv6AddressTakesIpv4CallersButNotTheReverse) {
  const Id refused = dial(clients, "::1", port);
  EXPECT_EQ(expect(clients, RDMA_CM_EVENT_REJECTED).event.status, 8);
  EXPECT_EQ(bind_to(make_id(servers), "::", port), EADDRINUSE);
  listener = make_id(servers);
  ASSERT_EQ(bind_to(listener, "::", 0), 0);
  ASSERT_EQ(rdma_listen(listener.get(), 1), 0);
  for (const char* host : {"::1", "127.0.0.1"}) {
    const Id client = dial(clients, host, port_of(listener));
    EXPECT_EQ(take_call()->route.addr.src_addr.sa_family, client->route.addr.dst_addr.sa_family);
  }
}

TEST_F(Cm, OnlyLoopbackAddressesLeadToTheDevice) {
  const Id id = make_id(clients);
  EXPECT_EQ(bind_to(id, "192.0.2.9", 0), EADDRNOTAVAIL);
  ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, look_up("192.0.2.9", 1)->ai_dst_addr, 1), 0);
  EXPECT_EQ(expect(clients, RDMA_CM_EVENT_ADDR_ERROR).event.status, -EHOSTUNREACH);
}

TEST_F(Cm, APortIsTakenForOneAddressOrForAll) {
  EXPECT_EQ(bind_to(make_id(servers), "0.0.0.0", port), EADDRINUSE);
  EXPECT_EQ(bind_to(make_id(servers), "127.0.0.1", port), EADDRINUSE);
  EXPECT_TRUE(stays_quiet(servers->fd));
  listener.reset();
  for (const char* host : {"127.0.0.2", "::1"}) {
    const Id rival = make_id(servers);
    listener = make_id(servers);
    ASSERT_EQ(bind_to(rival, "127.0.0.3", port), 0);
    ASSERT_EQ(bind_to(listener, host, port), 0);
    for (const Id* each : {&rival, &std::as_const(listener)}) {
      ASSERT_EQ(rdma_listen(each->get(), 1), 0);
    }
    const Id client = dial(clients, host, port);
    const Seen request = expect(servers, RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_EQ(request.event.listen_id, listener.get());
    rdma_destroy_id(request.event.id);
  }
}

TEST_F(Cm, CallsOutOfOrderOrBeyondALimitAreRefused) {
  const Id fresh = make_id(clients);
  const Id ready = resolve(clients, "127.0.0.1", port);
  const std::string too_long(57, 'x');
  rdma_conn_param parameters = with_data(too_long);
  const auto is_invalid = [](int result) { return result == -1 && errno == EINVAL; };
  EXPECT_TRUE(is_invalid(rdma_connect(ready.get(), &parameters)));
  parameters.private_data_len = 0;
  EXPECT_TRUE(is_invalid(rdma_connect(fresh.get(), &parameters)));
  EXPECT_TRUE(is_invalid(rdma_resolve_route(fresh.get(), 1)));
  EXPECT_TRUE(is_invalid(rdma_accept(ready.get(), &parameters)));
  EXPECT_TRUE(is_invalid(rdma_disconnect(fresh.get())));
  parameters.initiator_depth = 17;
  EXPECT_TRUE(is_invalid(rdma_connect(ready.get(), &parameters)));
  rdma_cm_id* datagrams = nullptr;
  EXPECT_EQ(rdma_create_id(clients.get(), &datagrams, nullptr, RDMA_PS_UDP), -1);
  EXPECT_EQ(rdma_join_multicast(ready.get(), rdma_get_peer_addr(ready.get()), nullptr), -1);
  EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST_F(Cm, AnEmptyChannelSaysTryAgainAndEventsMoveWithTheirId) {
  set_blocking(clients->fd, false);
  const Id id = make_id(clients);
  ASSERT_EQ(rdma_resolve_addr(id.get(), nullptr, look_up("::1", 1)->ai_dst_addr, 1), 0);
  ASSERT_EQ(rdma_migrate_id(id.get(), servers.get()), 0);
  rdma_cm_event* event = nullptr;
  EXPECT_EQ(rdma_get_cm_event(clients.get(), &event), -1);
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_EQ(expect(servers, RDMA_CM_EVENT_ADDR_RESOLVED).event.id, id.get());
}

TEST_F(Cm, DestroyingAnIdWaitsForTheAckOfItsEvent) {
  rdma_cm_id* const id = make_id(clients).release();
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, look_up("127.0.0.1", 1)->ai_dst_addr, 1), 0);
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(clients.get(), &event), 0);
  EXPECT_TRUE(
      blocks_until([id] { return rdma_destroy_id(id); }, [event] { rdma_ack_cm_event(event); }));
}

TEST_F(Cm, SynchronousEndpointsConnectAndTalk) {
  const auto make_endpoint = [](const Info& info) {
    ibv_qp_init_attr attributes = small_qp();
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_create_ep(&id, info.get(), nullptr, &attributes), 0);
    return Id(id, rdma_destroy_ep);
  };
  listener = make_endpoint(look_up(nullptr, 0, RAI_PASSIVE));
  const Id refused = make_endpoint(look_up("127.0.0.1", port_of(listener)));
  EXPECT_EQ(rdma_connect(refused.get(), nullptr), -1);
  EXPECT_EQ(errno, ECONNREFUSED);

  ASSERT_EQ(rdma_listen(listener.get(), 1), 0);
  std::thread calling([&] {
    const Id client = make_endpoint(look_up("127.0.0.1", port_of(listener)));
    ASSERT_EQ(rdma_connect(client.get(), nullptr), 0);
    std::string text = "ping";
    ASSERT_EQ(rdma_post_send(client.get(), nullptr, text.data(), 4, nullptr, IBV_SEND_INLINE), 0);
    ibv_wc entry{};
    EXPECT_EQ(rdma_get_send_comp(client.get(), &entry), 1);
    EXPECT_EQ(rdma_disconnect(client.get()), 0);
  });
  rdma_cm_id* server = nullptr;
  ASSERT_EQ(rdma_get_request(listener.get(), &server), 0);
  std::string text = "....";
  ibv_mr* const region = rdma_reg_msgs(server, text.data(), text.size());
  EXPECT_EQ(rdma_post_recv(server, nullptr, text.data(), text.size(), region), 0);
  EXPECT_EQ(rdma_accept(server, nullptr), 0);
  ibv_wc entry{};
  EXPECT_EQ(rdma_get_recv_comp(server, &entry), 1);
  EXPECT_EQ(text, "ping");
  EXPECT_EQ(rdma_disconnect(server), 0);
  calling.join();
  rdma_dereg_mr(region);
  rdma_destroy_ep(server);
}

TEST_F(Cm, AClientThatIsKilledDisconnectsAndItsQpStopsAnswering) {
  Child client([this](const Child& parent) {
    const Channel channel = make_channel();
    const Id id = dial(channel, "127.0.0.1", port);
    expect(channel, RDMA_CM_EVENT_ESTABLISHED);
    parent.hear<int>();
  });
  const Id server = accept_call();
  expect(servers, RDMA_CM_EVENT_ESTABLISHED);
  ASSERT_EQ(post(server->qp, {{IBV_WR_SEND, 1}}), 0);
  client.kill();
  expect(servers, RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(take(server->send_cq, 1)[0].status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Cm, AClientThatIsKilledInTheHandshakeIsARejection) {
  Child client([this](const Child& parent) {
    const Channel channel = make_channel();
    const Id id = dial(channel, "127.0.0.1", port);
    parent.hear<int>();
  });
  const Id server = accept_call();
  client.kill();
  EXPECT_EQ(expect(servers, RDMA_CM_EVENT_REJECTED).event.id, server.get());
}

}  // namespace
}  // namespace cqrt::testing

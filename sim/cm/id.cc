#include "sim/cm/id.h"

#include <endian.h>

#include <cerrno>
#include <chrono>
#include <utility>

#include "sim/cm/manager.h"
#include "sim/cm/ports.h"
#include "sim/fabric/guarded.h"
#include "sim/fabric/port.h"

namespace cqrt::sim {
namespace {

constexpr std::chrono::seconds time_wait{1};

/// A caller tries again after pauses that double up to this one. Programs such as perftest start to
/// listen and to connect at the same moment, and count on the caller's route taking longer.
constexpr std::chrono::milliseconds longest_pause{128};

}  // namespace

void Id::use_channel(std::shared_ptr<EventChannel> chosen) {
  if (events) {
    for (std::unique_ptr<Event>& unread : events->withdraw(*this)) chosen->add(std::move(unread));
  }
  events = std::move(chosen);
  channel = events.get();
}

void Id::set_addresses(const Address& source, const Address& destination) {
  source_ = source;
  destination_ = destination;
  source.store(route.addr.src_storage);
  destination.store(route.addr.dst_storage);
  if (!source.is_any()) attach_device();
}

void Id::attach_device() {
  verbs = manager_.context();
  if (pd == nullptr) pd = manager_.default_pd();
  port_num = port_number;
  route.addr.addr.ibaddr = {.sgid = port_gid, .dgid = port_gid, .pkey = htobe16(port_pkey)};
}

void Id::set_path() {
  path_.dgid = path_.sgid = port_gid;
  path_.dlid = path_.slid = htobe16(port_lid);
  path_.pkey = htobe16(port_pkey);
  path_.reversible = path_.numb_path = 1;
  path_.mtu = port_mtu;
  path_.rate = IBV_RATE_100_GBPS;
  route.path_rec = &path_;
  route.num_paths = 1;
}

int Id::bind(Address address) {
  if (state_ != State::idle) return EINVAL;
  Socket bound;
  if (const int error = bind_port(bound, address, ipv6_only != 0)) return error;
  socket_ = std::move(bound);
  set_addresses(address, {});
  state_ = State::bound;
  return 0;
}

int Id::listen() {
  if (state_ == State::idle) {
    if (const int error = bind(Address::any(AF_INET))) return error;
  }
  if (state_ != State::bound) return EINVAL;
  if (const int error = listen_on_port(*socket_, source_, ipv6_only != 0)) return error;
  manager_.service().watch(*socket_, key);
  state_ = State::listening;
  return 0;
}

int Id::resolve_address(const std::optional<Address>& source, Address destination) {
  const Address loopback = Address::loopback(destination.family());
  if (source && source->family() != destination.family()) return EINVAL;
  if (state_ == State::idle) {
    if (const int error = bind(source.value_or(loopback))) return error;
  }
  if (state_ != State::bound || source_.family() != destination.family()) return EINVAL;
  if (destination.is_any()) destination = loopback.with_port(destination.port());
  if (!destination.is_loopback()) {
    destination.store(route.addr.dst_storage);
    raise(RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
    return 0;
  }
  set_addresses(source_.is_any() ? loopback.with_port(source_.port()) : source_, destination);
  state_ = State::address_resolved;
  raise(RDMA_CM_EVENT_ADDR_RESOLVED);
  return 0;
}

int Id::resolve_route() {
  if (state_ != State::address_resolved) return EINVAL;
  set_path();
  state_ = State::route_resolved;
  raise(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return 0;
}

// A send fails only if the peer has gone, which the end of the socket then shows.

int Id::connect(const Handshake& request) {
  if (state_ != State::route_resolved) return EINVAL;
  request_ = request;
  request_.source = source_;
  request_.destination = destination_;
  seek_listener();
  return 0;
}

void Id::seek_listener() {
  Service& service = manager_.service();
  const int error = call_port(*socket_, destination_);
  if (error == 0) {
    service.watch(*socket_, key);
    socket_->send(bytes_of(request_));
    state_ = State::calling;
  } else if (error != ECONNREFUSED) {
    end(RDMA_CM_EVENT_UNREACHABLE, -error);
  } else if (next_pause_ > longest_pause) {
    end(RDMA_CM_EVENT_REJECTED, nobody_listens);
  } else {
    service.set_alarm(Clock::now() + std::exchange(next_pause_, 2 * next_pause_), key);
    state_ = State::seeking;
  }
}

int Id::establish() {
  // The peer may have ended meanwhile, and then the event which says so is on its way.
  if (state_ != State::answered) return state_ >= State::time_wait && peer_ ? 0 : EINVAL;
  socket_->send(bytes_of(Handshake{.step = Step::ready}));
  state_ = State::established;
  return 0;
}

void Id::take_request(Socket caller, const Handshake& request) {
  if (request.step != Step::request || !request.source.is_ip() || !request.destination.is_ip()) {
    return;
  }
  if (source_.family() == AF_INET && request.destination.family() != AF_INET) {
    caller.send(bytes_of(Handshake{.step = Step::reject, .reason = nobody_listens}));
    return;
  }
  auto call = std::make_unique<Event>(*this, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  call->listen_id = this;
  call->carry(request);
  call->caller = std::move(caller);
  events->add(std::move(call));
}

void Id::take_call(Socket caller, const Handshake& request) {
  socket_ = std::move(caller);
  manager_.service().watch(*socket_, key);
  set_addresses(request.destination, request.source);
  attach_device();
  set_path();
  peer_ = request_ = request;
  state_ = State::called;
}

int Id::accept(const Handshake& reply) {
  read_socket();
  if (state_ != State::called) return EINVAL;
  socket_->send(bytes_of(reply));
  state_ = State::accepted;
  return 0;
}

int Id::reject(Handshake rejection) {
  if (state_ != State::called && state_ != State::answered) return EINVAL;
  rejection.reason = rejected_by_program;
  socket_->send(bytes_of(rejection));
  socket_->shut_down();
  state_ = State::ended;
  return 0;
}

int Id::disconnect() {
  if (state_ < State::seeking) return EINVAL;
  read_socket();  // So that a connection which its peer has used is seen to be established.
  if (state_ == State::accepted || state_ == State::established) end(RDMA_CM_EVENT_DISCONNECTED, 0);
  return 0;
}

void Id::read_socket() {
  while (state_ >= State::calling && state_ < State::time_wait) {
    Handshake handshake;
    Socket::Fds ignored;
    const Socket::Arrival arrival = socket_->receive(room_of(handshake), ignored);
    if (arrival == Socket::Arrival::nothing_yet) return;
    if (arrival == Socket::Arrival::end) return take_end();
    take(handshake);
  }
}

void Id::take(const Handshake& handshake) {
  if (state_ == State::calling && handshake.step == Step::reply) {
    peer_ = handshake;
    state_ = State::answered;
    raise(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &handshake);
  } else if (state_ == State::accepted && handshake.step == Step::ready) {
    state_ = State::established;
    raise(RDMA_CM_EVENT_ESTABLISHED);
  } else if (state_ != State::established && handshake.step == Step::reject) {
    const int reason = handshake.reason == nobody_listens ? nobody_listens : rejected_by_program;
    end(RDMA_CM_EVENT_REJECTED, reason, &handshake);
  } else {
    take_end();
  }
}

/// The kernel says this for an id that is destroyed, and for each id of a process that has died.
void Id::take_end() {
  if (state_ == State::answered || state_ == State::established) {
    end(RDMA_CM_EVENT_DISCONNECTED, 0);
  } else {
    end(RDMA_CM_EVENT_REJECTED, rejected_by_program);
  }
}

void Id::end(rdma_cm_event_type type, int status, const Handshake* cause) {
  socket_->shut_down();
  // The kernel says nothing of an id before its accept, which then fails.
  const bool quiet = state_ == State::called;
  state_ = type == RDMA_CM_EVENT_DISCONNECTED ? State::time_wait : State::ended;
  // A rejection has private data even if nobody wrote any.
  const Handshake blank{.step = Step::reject};
  if (cause == nullptr && type == RDMA_CM_EVENT_REJECTED) cause = &blank;
  if (!quiet) raise(type, status, cause);
  if (state_ == State::time_wait) manager_.service().set_alarm(Clock::now() + time_wait, key);
}

void Id::take_alarm() {
  if (state_ == State::seeking) {
    const int error = guarded([this] {
      seek_listener();
      return 0;
    });
    if (error != 0) end(RDMA_CM_EVENT_UNREACHABLE, -error);
  } else if (state_ == State::time_wait) {
    state_ = State::ended;
    raise(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  }
}

void Id::raise(rdma_cm_event_type type, int status, const Handshake* cause) {
  auto raised = std::make_unique<Event>(*this, type, status);
  if (cause != nullptr) raised->carry(*cause);
  events->add(std::move(raised));
}

void Id::give_up() {
  if (socket_) socket_->shut_down();
  state_ = State::ended;
  events->withdraw(*this);
}

void Id::close() {
  state_ = State::ended;
  socket_.reset();
  events->withdraw(*this);
}

void Id::forget_after_fork() {
  if (is_listening()) events->drop_callers();
  if (socket_) state_ = State::ended;
  socket_.reset();
}

int Id::describe_qp(ibv_qp_attr& attributes, int& mask) const {
  const ibv_qp_state state = attributes.qp_state;
  if (verbs == nullptr || (state != IBV_QPS_INIT && !peer_)) return EINVAL;
  attributes = {};
  attributes.qp_state = state;
  switch (state) {
    case IBV_QPS_INIT:
      mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
      attributes.port_num = port_number;
      if (peer_) attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
      if (peer_ && peer_->initiator_depth > 0) {
        attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
      }
      return 0;
    case IBV_QPS_RTR:
      mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
      attributes.ah_attr.dlid = port_lid;
      attributes.ah_attr.port_num = port_number;
      attributes.path_mtu = port_mtu;
      attributes.dest_qp_num = peer_->qp_number;
      attributes.max_dest_rd_atomic = peer_->initiator_depth;
      return 0;
    case IBV_QPS_RTS:
      mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
             IBV_QP_MAX_QP_RD_ATOMIC;
      attributes.timeout = ack_timeout;
      attributes.retry_cnt = request_.retry_count;  // The caller chooses it for both ends.
      attributes.rnr_retry = peer_->rnr_retry_count;
      attributes.max_rd_atomic = peer_->responder_resources;
      return 0;
    default:
      return EINVAL;
  }
}

}  // namespace cqrt::sim

#pragma once

#include <rdma/rdma_cma.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "sim/cm/address.h"
#include "sim/cm/events.h"
#include "sim/cm/handshake.h"
#include "sim/fabric/service.h"

namespace cqrt::sim {

class Manager;

/// An rdma_cm id, from its address to the end of its connection. It never touches its QP.
///
/// Calls return 0 or an errno value, and may throw std::system_error.
/// Thread: every call needs the manager's mutex.
class Id : public rdma_cm_id {
 public:
  Id(Manager& manager, Service::Key key) : rdma_cm_id{}, key(key), manager_(manager) {}
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;

  static Id& of(rdma_cm_id* id) { return *static_cast<Id*>(id); }

  /// Its unread events move along.
  void use_channel(std::shared_ptr<EventChannel> chosen);

  int bind(Address address);
  int listen();
  int resolve_address(const std::optional<Address>& source, Address destination);
  int resolve_route();

  int connect(const Handshake& request);
  int establish();
  /// Makes it the id of a caller whose request has been read.
  void take_call(Socket caller, const Handshake& request);
  int accept(const Handshake& reply);
  int reject(Handshake rejection);
  int disconnect();
  /// Ends a connection whose QP could not be brought up, with no further event.
  void give_up();

  [[nodiscard]] const std::optional<Handshake>& peer() const { return peer_; }
  /// Fills in what a QP needs to reach `attributes.qp_state`.
  int describe_qp(ibv_qp_attr& attributes, int& mask) const;

  // These are for the manager.
  [[nodiscard]] bool is_listening() const { return state_ == State::listening; }
  [[nodiscard]] const Socket& socket() const { return *socket_; }
  void take_request(Socket caller, const Handshake& request);
  void read_socket();
  void take_alarm();
  /// Closes its socket and drops its unread events.
  void close();
  void forget_after_fork();

  const Service::Key key;
  std::shared_ptr<EventChannel> events;
  bool synchronous = false;
  unsigned unread_events = 0;
  unsigned unacked_events = 0;

  int ipv6_only = 0;
  std::uint8_t ack_timeout = 18;  ///< About a second for each try, as on real fabrics.
  /// For the QPs of the callers of a listener that rdma_create_ep made.
  std::optional<ibv_qp_init_attr> callers_qp;

 private:
  enum class State : std::uint8_t {
    idle,
    bound,
    listening,
    address_resolved,
    route_resolved,
    seeking,   ///< It has found no listener so far.
    calling,   ///< It has sent the request.
    answered,  ///< It has the reply, and its QP is yet to be brought up.
    called,    ///< It has a request.
    accepted,  ///< It has sent the reply.
    established,
    time_wait,
    ended,
  };

  void set_addresses(const Address& source, const Address& destination);
  void attach_device();
  void set_path();
  void seek_listener();
  void take(const Handshake& handshake);
  void take_end();
  void end(rdma_cm_event_type type, int status, const Handshake* cause = nullptr);
  void raise(rdma_cm_event_type type, int status = 0, const Handshake* cause = nullptr);

  Manager& manager_;
  State state_ = State::idle;
  std::optional<Socket> socket_;
  Address source_;
  Address destination_;
  ibv_sa_path_rec path_{};
  Handshake request_;  ///< The caller's, at both ends.
  std::chrono::milliseconds next_pause_{1};
  std::optional<Handshake> peer_;  ///< Its request or its reply.
};

}  // namespace cqrt::sim

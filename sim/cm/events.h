#pragma once

// Thread: the manager's mutex guards all of this, except a channel's tokens.

#include <rdma/rdma_cma.h>

#include <deque>
#include <memory>
#include <optional>

#include "runtime/soft/event_fd.h"
#include "sim/cm/handshake.h"
#include "sim/fabric/socket.h"

namespace cqrt::sim {

class Id;

struct Event : rdma_cm_event {
  Event(Id& owner, rdma_cm_event_type type, int status);
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  /// Gives it the parameters and the private data that the peer has sent.
  void carry(const Handshake& sent);

  Id& owner;  ///< Whose destroy waits for the ack. For a request it is the listener.
  Handshake handshake{};
  std::optional<Socket> caller;  ///< A request gets its id only when it is read.
};

class EventChannel : public rdma_event_channel {
 public:
  using Events = std::deque<std::unique_ptr<Event>>;

  EventChannel() : rdma_event_channel{} { fd = tokens_.fd(); }

  void add(std::unique_ptr<Event> event);
  /// Returns 0 or an errno value. Blocks unless the user has set O_NONBLOCK.
  [[nodiscard]] int take_token() const { return tokens_.take(); }
  /// Null if the token's event was withdrawn.
  std::unique_ptr<Event> take();
  Events withdraw(Id& owner);
  /// For the child of a fork, which must not keep its parent's callers waiting.
  void drop_callers();

 private:
  soft::EventFd tokens_;
  Events events_;
};

}  // namespace cqrt::sim

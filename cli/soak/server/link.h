#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "cli/soak/dice.h"
#include "cli/soak/server/health.h"
#include "cli/soak/server/peer.h"
#include "cli/soak/server/server.h"

namespace cqrt::soak {

/// Two endpoints of a server that are connected to each other, or one that is connected to itself.
///
/// Thread: any, once it is made. Lifetime: keep it until the stage has settled.
class Link {
 public:
  /// Opens and connects them, or closes them again if a fault gets in the way. `after_close` runs
  /// in the `on_closed` of the first.
  Link(Server& server, unsigned index, const std::function<void()>& after_close, Dice dice);

  [[nodiscard]] bool connected() const { return connected_; }
  /// For when the stage has settled and every message has been dropped.
  void finish();

  Health health;
  std::deque<Peer> peers;

 private:
  void add_peers(Server& server, unsigned index, Dice& dice);

  std::recursive_mutex mutex_;  // A failing `open` destroys its QP on the calling thread.
  bool connected_ = false;
};

}  // namespace cqrt::soak

#pragma once

#include <cqrt/connections.h>

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "cli/soak/dice.h"
#include "cli/soak/server/checked_receives.h"
#include "cli/soak/server/checked_sends.h"
#include "cli/soak/server/checked_timer.h"
#include "cli/soak/server/side.h"

namespace cqrt::soak {

/// An endpoint of a server, with its traffic, and the reference for its opening and its close.
///
/// Thread: any. Lifetime: keep it until the stage has settled.
class Peer {
 public:
  struct Role {
    std::uint64_t id;
    Reception reception;
  };

  /// `mutex` keeps the QP alive, and holds the callbacks back until the side is ready. Throws if
  /// the device refuses.
  Peer(Server& server, Health& health, std::recursive_mutex& mutex, Role own, Role other,
       Dice dice);

  /// Needs the mutex. Throws what SharedQueues::open throws, and then counts as closed.
  void open(Peer& the_partner, std::function<void()> after_close);
  /// Calls `use` unless the QP is gone, and returns whether it did.
  bool with_qp(const std::function<void(ibv_qp*)>& use);

  /// Whether it has closed if it should, and has finished its traffic if it should not.
  [[nodiscard]] bool at_rest() const;
  /// For when the stage has settled and every message has been dropped.
  void finish();

  const Reception reception;
  Side side;
  CheckedSends sends;
  CheckedReceives receives;
  std::optional<CheckedTimer> timer;  ///< These two are set by `open`.
  Peer* partner = nullptr;
  bool connected_early = false;  ///< Inside `create_qp`.

 private:
  ibv_qp* create_qp(ibv_qp_init_attr& attributes);
  void connect_early();
  void destroy_qp(ibv_qp* qp);
  void on_closed();
  void account_for_messages(Lane lane) const;

  std::recursive_mutex& mutex_;
  Dice dice_;
  std::function<void()> after_close_;
  ibv_qp* qp_ = nullptr;  // Null once it is being destroyed.
};

}  // namespace cqrt::soak

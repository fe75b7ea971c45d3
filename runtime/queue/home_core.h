#pragma once

// What a queue asks of the core that it was created on.

#include <functional>

#include "runtime/base/milestones.h"
#include "runtime/base/services.h"
#include "runtime/device/cq.h"
#include "runtime/pool/site.h"

namespace cqrt::detail {

/// Thread: any. Lifetime: its queues share it, since a Queue or a Lease may outlive the Runtime.
class HomeCore {
 public:
  [[nodiscard]] virtual unsigned index() const = 0;
  [[nodiscard]] virtual bool host_driven() const = 0;
  /// Whether the host drives it, and no turn is under way. Later turns see what was stored before,
  /// with seq_cst.
  [[nodiscard]] virtual bool between_host_turns() const = 0;
  [[nodiscard]] virtual Services& services() const = 0;
  virtual Mailbox& mailbox() = 0;
  /// Its pool, or its own thread. The first has no runner if there are no workers.
  virtual Site& site(bool pooled) = 0;
  [[nodiscard]] virtual bool has_turn_hook() const = 0;
  /// Has the core take a turn, which sees what the caller wrote. Lock-free, and allocates nothing.
  virtual void request_turn() noexcept = 0;
  /// These two are only for use on the core.
  virtual Activity& activity() = 0;
  virtual Timers& timers() = 0;
  /// One of its queues has closed, and no longer counts as one of them.
  virtual void note_closed() = 0;

 protected:
  ~HomeCore() = default;
};

/// The core's side of one queue, which holds the PollToken unless it has lent it. Each of these
/// calls brings a lent token back.
///
/// Thread: the core's.
class Poller {
 public:
  /// Something in the queue has changed.
  virtual void reconsider() = 0;
  /// Passes `milestone` when all that is now in the CQ has been polled and handed on.
  virtual void after_polling(Milestone& milestone) = 0;
  /// On a wait object: passes `milestone` when the waiters have taken all that is polled.
  virtual void after_taking(Milestone& milestone) = 0;
  /// Polls until the CQ is empty or has given one CQ's worth, stops for good, and runs `action`.
  virtual void poll_rest(std::function<void()> action) = 0;
  /// Destroys this object. The core then acks each of the CQ's events as soon as it reads one.
  virtual PollToken detach() = 0;

 protected:
  ~Poller() = default;
};

}  // namespace cqrt::detail

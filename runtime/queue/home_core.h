#pragma once

// What a queue asks of the core that it was created on.

#include <functional>

#include "runtime/base/services.h"
#include "runtime/device/cq.h"

namespace cqrt::detail {

/// Thread: any. Lifetime: its queues share it, since a Queue or a Lease may outlive the Runtime.
class HomeCore {
 public:
  [[nodiscard]] virtual unsigned index() const = 0;
  [[nodiscard]] virtual bool host_driven() const = 0;
  [[nodiscard]] virtual Services& services() const = 0;
  virtual Mailbox& mailbox() = 0;
  /// Only for use on the core.
  virtual Activity& activity() = 0;
  /// One of its queues has closed, and no longer counts towards its load.
  virtual void note_closed() = 0;

 protected:
  ~HomeCore() = default;
};

/// The core's side of one queue, which holds the PollToken.
///
/// Thread: the core's.
class Poller {
 public:
  /// Something in the queue has changed.
  virtual void reconsider() = 0;
  /// Runs `action` on the core when all that is now in the CQ is ahead of any callback that
  /// `action` starts.
  virtual void after_delivery(std::function<void()> action) = 0;
  /// Polls until the CQ is empty or has given one CQ's worth, stops for good, and runs `action`.
  virtual void poll_rest(std::function<void()> action) = 0;
  /// Destroys this object. The core then acks each of the CQ's events as soon as it reads one.
  virtual PollToken detach() = 0;

 protected:
  ~Poller() = default;
};

}  // namespace cqrt::detail

#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include "runtime/base/reactor.h"
#include "runtime/device/cq.h"

namespace cqrt::detail {

/// A core's completion channel on one device, for as long as the core has queues there, or the
/// channel of one direct queue. It gives each event to the PolledQueue that is the CQ's context.
///
/// Thread: the core's.
class Channel final : private Watcher {
 public:
  Channel(Reactor& reactor, ibv_comp_channel* channel, std::shared_ptr<DeviceEvents> device);
  ~Channel();

  /// Has the CQ raise an event for its next completion. Returns 0 or an errno value.
  int arm(const Cq& cq, const PollToken& token);
  /// An armed CQ has raised its event, or is leaving.
  void note_disarmed() { --armed_; }
  /// Leaves the events to someone else, until the next `arm`.
  void stop_watching();

  unsigned queues = 0;

 private:
  void on_ready(std::uint32_t events) noexcept override;

  Reactor& reactor_;
  ibv_comp_channel* const channel_;
  const Verbs& verbs_;
  const std::shared_ptr<DeviceEvents> device_;
  unsigned armed_ = 0;
  unsigned failures_ = 0;
  bool watched_ = false;
};

}  // namespace cqrt::detail

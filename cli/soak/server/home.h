#pragma once

#include <cqrt/queue.h>

#include <atomic>
#include <span>

#include "cli/soak/overlap_detector.h"
#include "cli/soak/territory.h"

namespace cqrt::soak {

/// One of the queues that a SharedQueues has made, and what the episode has done to it.
///
/// Thread: any. As on the Stage, each flag is set before the act.
struct Home {
  Home(const QueueRef& the_queue, std::span<const Core> cores)
      : queue(the_queue), territory(cores, the_queue.core()) {}

  [[nodiscard]] bool ends_endpoints() const { return overran || closed_early; }
  [[nodiscard]] bool may_overrun() const { return overran || shrunk; }
  [[nodiscard]] bool disturbed() const { return may_overrun() || closed_early; }

  const QueueRef queue;
  const Territory territory;
  OverlapDetector overlaps;
  std::atomic<bool> overran = false;       ///< It raised the event, though every entry had fitted.
  std::atomic<bool> shrunk = false;        ///< Its traffic may overrun it for real.
  std::atomic<bool> closed_early = false;  ///< By itself, and not with the server.
};

}  // namespace cqrt::soak

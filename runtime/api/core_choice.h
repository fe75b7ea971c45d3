#pragma once

#include <cqrt/queue.h>

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "runtime/core/core_state.h"

namespace cqrt::detail {

bool runs_in_pool(const QueueOptions& options, const CoreState& core);

/// The core for a new queue: the one that the options name, or else the least loaded of those that
/// suit it, preferring cores on the device's NUMA node. Load is the number of queues or, for a
/// movable queue, first of all the time spent working. `counts`, by core, stands in for the numbers
/// of queues. Throws Error, starting with `label`.
CoreState& choose_core(std::span<const std::shared_ptr<CoreState>> cores,
                       const QueueOptions& options, std::optional<unsigned> device_numa,
                       const std::string& label, std::span<const unsigned> counts = {});

}  // namespace cqrt::detail

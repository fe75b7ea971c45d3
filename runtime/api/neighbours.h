#pragma once

#include <memory>
#include <span>

#include "runtime/core/core_state.h"

namespace cqrt::detail {

/// Tells each core's sites which others may borrow their movable queues: those of the same group,
/// nearest first. A core that the host drives neither lends nor borrows.
void introduce_neighbours(std::span<const std::shared_ptr<CoreState>> cores);

}  // namespace cqrt::detail

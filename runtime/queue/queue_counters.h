#pragma once

#include <cqrt/stats.h>
#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "runtime/base/counter.h"

namespace cqrt::detail {

/// What polling a queue has given.
///
/// Thread: the holder of the PollToken writes, and any reads.
class QueueCounters {
 public:
  ~QueueCounters();

  void count_errors(std::span<const ibv_wc> entries) noexcept;
  void read(QueueStats& into) const;

  Counter completions;
  Counter batches;
  Counter budget_exhaustions;
  Spells pauses;  ///< The home core writes it, as it does the next.
  Spells loans;

 private:
  using ErrorCounts = std::array<Counter, 32>;
  std::atomic<ErrorCounts*> errors_ = nullptr;  // By status; most queues never need it.
};

}  // namespace cqrt::detail

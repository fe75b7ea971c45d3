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

  /// For the home core.
  void note_loan_or_return() { loans_and_returns_.add(); }
  [[nodiscard]] bool lent() const { return loans_and_returns_.get() % 2 != 0; }
  [[nodiscard]] std::uint64_t loans() const { return (loans_and_returns_.get() + 1) / 2; }

  Counter completions;
  Counter batches;
  Counter budget_exhaustions;
  Counter pauses;
  Counter paused;

 private:
  Counter loans_and_returns_;
  using ErrorCounts = std::array<Counter, 32>;
  std::atomic<ErrorCounts*> errors_ = nullptr;  // By status; most queues never need it.
};

}  // namespace cqrt::detail

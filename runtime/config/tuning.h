#pragma once

#include <cqrt/config.h>

#include <atomic>
#include <chrono>

#include "runtime/config/plan.h"

namespace cqrt::detail {

/// The settings of a core or a pool that change while it runs. Its threads are told after each
/// change, so one that reads a mix of old and new values soon reads again.
///
/// Thread: one writer at a time, and any reads. All is seq_cst: the stores come before the mail or
/// the wake-up that tells of them, and a worker reads after it has shown that it is going to sleep.
struct Tuning {
  explicit Tuning(const CorePlan& plan) { follow(plan); }

  /// Returns whether anything has changed.
  bool follow(const CorePlan& plan) {
    bool changed = wait.exchange(plan.wait) != plan.wait;
    changed |= max_spin.exchange(plan.max_spin) != plan.max_spin;
    changed |= budget.exchange(plan.budget) != plan.budget;
    changed |= ack_batch.exchange(plan.ack_batch) != plan.ack_batch;
    return changed;
  }

  std::atomic<WaitMode> wait{};
  std::atomic<std::chrono::nanoseconds> max_spin{};
  std::atomic<unsigned> budget = 0;
  std::atomic<unsigned> ack_batch = 0;
};

}  // namespace cqrt::detail

#pragma once

#include <cqrt/timer.h>

#include "runtime/base/clock.h"

namespace cqrt::detail {

/// Timers in the order in which they are due: a pairing heap, whose links are in the timers.
///
/// Thread: one at a time.
class TimerHeap {
 public:
  /// Null if it is empty.
  [[nodiscard]] TimerNode* first() const { return root_; }
  [[nodiscard]] Time first_due() const {
    return root_ == nullptr ? Time::max() : root_->due.load();
  }

  void add(TimerNode& timer, Time due);
  /// Returns whether it was in the heap.
  bool remove(TimerNode& timer);

 private:
  TimerNode* root_ = nullptr;
};

}  // namespace cqrt::detail

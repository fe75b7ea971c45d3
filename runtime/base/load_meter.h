#pragma once

#include <atomic>

#include "runtime/base/clock.h"

namespace cqrt::detail {

/// How much of the last few milliseconds a thread has spent working.
///
/// Thread: the owner writes, and any reads. Every access is relaxed: a reading that mixes two
/// states misjudges one move or placement, and orders nothing.
class LoadMeter {
 public:
  static constexpr Duration period = std::chrono::milliseconds(2);

  void set_working(bool working, Time now) {
    if (working_.load(std::memory_order_relaxed)) {
      worked_ += now - since_.load(std::memory_order_relaxed);
    }
    if (const Duration span = now - period_began_; span >= period) {
      last_share_.store(share_of(worked_, span), std::memory_order_relaxed);
      worked_ = {};
      period_began_ = now;
    }
    since_.store(now, std::memory_order_relaxed);
    working_.store(working, std::memory_order_relaxed);
  }

  /// From 0 to 1.
  [[nodiscard]] double read(Time now) const {
    if (now - since_.load(std::memory_order_relaxed) < period) {
      return last_share_.load(std::memory_order_relaxed);
    }
    return working_.load(std::memory_order_relaxed) ? 1 : 0;
  }

 private:
  std::atomic<bool> working_ = false;
  std::atomic<Time> since_{};
  std::atomic<double> last_share_ = 0;
  Time period_began_{};
  Duration worked_{};
};

}  // namespace cqrt::detail

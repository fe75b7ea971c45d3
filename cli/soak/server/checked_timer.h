#pragma once

#include <cqrt/timer.h>

#include <atomic>
#include <chrono>
#include <functional>

#include "cli/soak/dice.h"
#include "cli/soak/server/side.h"

namespace cqrt::soak {

/// A Timer on an endpoint's queue, and the reference for it: it fires once for each start, never
/// early, and never after `cancel` has returned.
///
/// Thread: the driver's, while its callback starts it again.
class CheckedTimer {
 public:
  /// `action` runs each time that it fires.
  CheckedTimer(Side& side, std::function<void()> action, Dice dice);

  /// It then fires `times` times, one after the other.
  void start(unsigned times);
  void cancel();
  [[nodiscard]] bool idle() const { return !started_; }

 private:
  void arm();
  void fire();
  [[nodiscard]] bool queue_may_close() const;

  Side& side_;
  const std::function<void()> action_;
  // Plain, so that ThreadSanitizer checks that `start` and `cancel` order the callback.
  Dice dice_;
  unsigned times_ = 0;
  Time due_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> firing_ = false;
  Timer timer_;
};

}  // namespace cqrt::soak

#pragma once

#include <cqrt/config.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "runtime/base/clock.h"

namespace cqrt::detail {

/// How long to keep looking for work before going to sleep.
///
/// Spinning pays only if the next piece of work comes within `max_spin`. So the adaptive window is
/// open while at least half of the last eight gaps were that short, and covers those gaps with
/// room to spare. Sparse traffic then costs no spinning at all, and a burst a few of its own gaps.
///
/// Thread: one at a time.
class SpinWindow {
 public:
  /// About what a sleep and a wake-up cost: giving up sooner saves nothing.
  static constexpr Duration shortest = std::chrono::microseconds(20);

  SpinWindow(WaitMode mode, Duration max_spin)
      : max_spin_(max_spin),
        length_(mode == WaitMode::busy ? Duration::max() : Duration::zero()),
        adaptive_(mode == WaitMode::adaptive) {}

  [[nodiscard]] Duration length() const { return length_; }
  [[nodiscard]] bool adaptive() const { return adaptive_; }
  [[nodiscard]] bool endless() const { return !adaptive_ && length_ == Duration::max(); }

  [[nodiscard]] bool follows(WaitMode mode, Duration max_spin) const {
    return max_spin == max_spin_ && adaptive_ == (mode == WaitMode::adaptive) &&
           endless() == (mode == WaitMode::busy);
  }
  /// Returns whether the settings are new. It then forgets what it has learnt.
  bool follow(WaitMode mode, Duration max_spin) {
    if (follows(mode, max_spin)) return false;
    *this = SpinWindow(mode, max_spin);
    return true;
  }

  /// Learns from the time between running out of work and finding more, spent spinning or not.
  void observe(Duration gap) {
    if (!adaptive_) return;
    const bool is_short = gap <= max_spin_;
    short_gaps_ = static_cast<std::uint8_t>(short_gaps_ * 2U + (is_short ? 1U : 0U));
    if (is_short) longest_ = std::max(gap, longest_ - longest_ / 16);
    length_ = std::popcount(short_gaps_) >= 4
                  ? std::min(std::max(longest_ * 4, shortest), max_spin_)
                  : Duration::zero();
  }

 private:
  Duration max_spin_;
  Duration length_;
  Duration longest_{};           // Of the recent short gaps; it fades.
  std::uint8_t short_gaps_ = 0;  // One bit for each of the last eight gaps.
  bool adaptive_;
};

}  // namespace cqrt::detail

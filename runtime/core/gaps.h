#pragma once

#include "runtime/base/clock.h"
#include "runtime/base/spin_window.h"

namespace cqrt::detail {

/// The times when a CQ is empty, and the spin window that they teach. It travels with the token.
class Gaps {
 public:
  explicit Gaps(SpinWindow window) : window_(window) {}

  void follow(WaitMode mode, Duration max_spin) { window_.follow(mode, max_spin); }

  [[nodiscard]] bool in_gap() const { return in_gap_; }
  void note_empty(Time now) {
    if (in_gap_) return;
    in_gap_ = true;
    began_ = now;
  }
  /// Returns the length of the gap.
  Duration end_gap(Time now) {
    in_gap_ = false;
    window_.observe(now - began_);
    return now - began_;
  }

  [[nodiscard]] bool window_open() const { return window_.length() > Duration::zero(); }
  [[nodiscard]] bool worth_spinning(Time now) const { return now - began_ < window_.length(); }

 private:
  Time began_{};
  [[no_unique_address]] SpinWindow window_;
  bool in_gap_ = true;  // In the window's padding: every queue has one of these.
};

}  // namespace cqrt::detail

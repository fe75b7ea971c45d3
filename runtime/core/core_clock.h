#pragma once

#include <cqrt/stats.h>

#include <utility>

#include "runtime/base/clock.h"
#include "runtime/base/counter.h"
#include "runtime/base/load_meter.h"
#include "runtime/base/spin_guard.h"
#include "runtime/base/spin_window.h"
#include "runtime/base/time_account.h"

namespace cqrt::detail {

/// A core's idea of the time, and its account of how it spends it. Reading the real clock costs as
/// much as a short turn, so a working core reads it only now and then.
///
/// Thread: `read` and `load` from any; the rest from the core.
class CoreClock {
 public:
  /// A core that the host drives counts as asleep until `start`.
  CoreClock(SpinWindow window, bool host_driven);

  /// As of the last `refresh`.
  [[nodiscard]] Time now() const { return now_; }
  Time refresh() { return now_ = Clock::now(); }

  /// Before the first turn.
  void start();
  void follow(WaitMode mode, Duration max_spin);

  /// Call it before any work is done.
  void note_work() {
    worked_ = true;
    if (!working_) [[unlikely]] {
      end_idleness();
    }
  }
  /// Returns whether there was work since the last call.
  bool take_worked() { return std::exchange(worked_, false); }

  /// After a turn without work. Reads the clock.
  void note_idleness();
  [[nodiscard]] bool worth_spinning() const {
    return now_ - idle_since_ < window_.length() && !spin_forgone_ && !crowded();
  }
  /// Call it for each idle turn after which the core does not sleep.
  void spin() { guard_.spin(now_, idle_since_); }
  /// Whether another thread needs the core's CPU.
  [[nodiscard]] bool crowded() const { return guard_.crowded(now_); }
  /// The core has just woken a thread that is known to.
  void make_way() { guard_.make_way(now_); }
  /// The work at hand says that no more will follow, so the core may sleep as soon as it is idle.
  void forgo_spin() { spin_forgone_ = window_.adaptive(); }
  void fall_asleep();
  /// Reads the clock.
  void wake_up();

  void read(CoreStats& into) const;
  [[nodiscard]] const LoadMeter& load() const { return load_; }

 private:
  void end_idleness();
  void show_window() { window_length_.set(static_cast<std::uint64_t>(window_.length().count())); }

  Time now_;
  bool worked_ = false;
  bool working_ = false;
  bool woke_for_nothing_ = false;
  bool spin_forgone_ = false;
  const bool host_driven_;
  Time idle_since_;
  SpinWindow window_;
  SpinGuard guard_;
  LoadMeter load_;
  TimeAccount account_;

  Counter wakeups_;
  Counter empty_wakeups_;
  Counter window_length_;
};

}  // namespace cqrt::detail

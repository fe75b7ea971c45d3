#include "runtime/core/core_clock.h"

namespace cqrt::detail {

CoreClock::CoreClock(SpinWindow window, bool host_driven)
    : now_(Clock::now()),
      host_driven_(host_driven),
      idle_since_(now_),
      window_(window),
      guard_(window.adaptive() && !host_driven),  // It is not for cqrt to yield a host's thread.
      account_(host_driven ? TimeAccount::asleep : TimeAccount::spinning, now_) {
  show_window();
}

void CoreClock::start() {
  refresh();
  account_.enter(TimeAccount::spinning, now_);
}

void CoreClock::follow(WaitMode mode, Duration max_spin) {
  if (!window_.follow(mode, max_spin)) return;
  guard_ = SpinGuard(window_.adaptive() && !host_driven_);
  spin_forgone_ = false;
  show_window();
}

void CoreClock::end_idleness() {
  working_ = true;
  woke_for_nothing_ = false;
  spin_forgone_ = false;
  load_.set_working(true, now_);
  window_.observe(now_ - idle_since_);
  show_window();
  account_.enter(TimeAccount::working, now_);
}

void CoreClock::note_idleness() {
  refresh();
  if (!std::exchange(working_, false)) return;
  idle_since_ = now_;
  load_.set_working(false, now_);
  account_.enter(TimeAccount::spinning, now_);
}

void CoreClock::fall_asleep() {
  if (woke_for_nothing_) empty_wakeups_.add();
  account_.enter(TimeAccount::asleep, now_);
}

void CoreClock::wake_up() {
  refresh();
  wakeups_.add();
  woke_for_nothing_ = true;
  account_.enter(TimeAccount::spinning, now_);
}

void CoreClock::read(CoreStats& into) const {
  account_.read(into);
  into.wakeups = wakeups_.get();
  into.empty_wakeups = empty_wakeups_.get();
  into.spin_window = Duration(window_length_.get());
}

}  // namespace cqrt::detail

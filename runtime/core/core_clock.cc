#include "runtime/core/core_clock.h"

#include <thread>

namespace cqrt::detail {

CoreClock::CoreClock(SpinWindow window, bool host_driven)
    : now_(Clock::now()),
      idle_since_(now_),
      window_(window),
      guard_(window.adaptive() && !host_driven),  // It is not for cqrt to yield a host's thread.
      phase_(host_driven ? asleep : spinning),
      phase_began_(now_) {
  window_length_.set(static_cast<std::uint64_t>(window_.length().count()));
}

void CoreClock::start() {
  refresh();
  enter(spinning);
}

void CoreClock::end_idleness() {
  working_ = true;
  woke_for_nothing_ = false;
  spin_forgone_ = false;
  load_.set_working(true, now_);
  window_.observe(now_ - idle_since_);
  window_length_.set(static_cast<std::uint64_t>(window_.length().count()));
  enter(working);
}

void CoreClock::note_idleness() {
  refresh();
  if (!std::exchange(working_, false)) return;
  idle_since_ = now_;
  load_.set_working(false, now_);
  enter(spinning);
}

void CoreClock::fall_asleep() {
  if (woke_for_nothing_) empty_wakeups_.add();
  enter(asleep);
}

void CoreClock::wake_up() {
  refresh();
  wakeups_.add();
  woke_for_nothing_ = true;
  enter(spinning);
}

void CoreClock::enter(Phase phase) {
  // The loads are relaxed because this thread alone stores.
  const std::uint32_t version = version_.load(std::memory_order_relaxed);
  std::atomic<Duration>& total = totals_[phase_.load(std::memory_order_relaxed)];
  const Duration span = now_ - phase_began_.load(std::memory_order_relaxed);
  version_.store(version + 1, std::memory_order_release);
  total.store(total.load(std::memory_order_relaxed) + span, std::memory_order_release);
  phase_.store(phase, std::memory_order_release);
  phase_began_.store(now_, std::memory_order_release);
  version_.store(version + 2, std::memory_order_release);
}

void CoreClock::read(CoreStats& into) const {
  std::array<Duration, 3> totals{};
  while (true) {
    const std::uint32_t version = version_.load(std::memory_order_acquire);
    for (const Phase phase : {working, spinning, asleep}) {
      totals[phase] = totals_[phase].load(std::memory_order_acquire);
    }
    const Phase phase = phase_.load(std::memory_order_acquire);
    const Time began = phase_began_.load(std::memory_order_acquire);
    if (version % 2 == 0 && version_.load(std::memory_order_acquire) == version) {
      totals[phase] += Clock::now() - began;
      break;
    }
    std::this_thread::yield();
  }
  into.working = totals[working];
  into.spinning = totals[spinning];
  into.asleep = totals[asleep];
  into.wakeups = wakeups_.get();
  into.empty_wakeups = empty_wakeups_.get();
  into.spin_window = Duration(window_length_.get());
}

}  // namespace cqrt::detail

#pragma once

#include "runtime/base/clock.h"

namespace cqrt::detail {

/// Keeps a thread from spinning on a CPU that another needs. The other may be the very one that
/// would bring the next piece of work, and may be the host's, so only the kernel knows of it.
///
/// Now and then a spinning thread yields, and sees whether it was switched out. If that happens
/// twice in a row, the CPU is crowded, and the thread does without spinning for a while. A yield on
/// every look would not do: it gives a whole time slice to any thread that only computes.
///
/// Thread: the one that spins.
class SpinGuard {
 public:
  /// A guard that is off makes no system call, and never finds the CPU crowded.
  explicit SpinGuard(bool on) : next_probe_(on ? Time::min() : Time::max()) {}

  [[nodiscard]] bool crowded(Time now) const { return now < crowded_until_; }

  /// The caller knows of another thread that needs the CPU now.
  void make_way(Time now);

  /// Call it while spinning.
  void spin(Time now, Time idle_since) {
    if (now >= next_probe_ && now - idle_since >= harmless_spin) [[unlikely]] {
      probe(now);
    }
  }

 private:
  static constexpr Duration harmless_spin = std::chrono::microseconds(2);

  void probe(Time now);

  Time next_probe_;
  Time last_probe_{};
  Time crowded_until_{};
  Duration abstinence_{};  // The length of the last spell without spinning. It fades.
  long switches_ = 0;      // As of the last probe.
  bool switched_ = false;  // In the last probe.
};

}  // namespace cqrt::detail

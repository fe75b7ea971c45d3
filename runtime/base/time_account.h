#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <thread>

#include "runtime/base/clock.h"

namespace cqrt::detail {

/// How a core or a worker has spent its time.
///
/// Thread: the owner calls `enter`, and any reads. It is a sequence lock, so that a reader never
/// counts a span twice: each release store pairs with an acquire load in `read`.
class TimeAccount {
 public:
  enum Phase : std::uint8_t { working, spinning, asleep };

  TimeAccount(Phase phase, Time now) : phase_(phase), phase_began_(now) {}

  void enter(Phase phase, Time now) {
    // The loads are relaxed because this thread alone stores.
    const std::uint32_t version = version_.load(std::memory_order_relaxed);
    std::atomic<Duration>& total = totals_[phase_.load(std::memory_order_relaxed)];
    const Duration span = now - phase_began_.load(std::memory_order_relaxed);
    version_.store(version + 1, std::memory_order_release);
    total.store(total.load(std::memory_order_relaxed) + span, std::memory_order_release);
    phase_.store(phase, std::memory_order_release);
    phase_began_.store(now, std::memory_order_release);
    version_.store(version + 2, std::memory_order_release);
  }

  /// Into a CoreStats or a WorkerStats.
  void read(auto& into) const {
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
  }

 private:
  std::atomic<std::uint32_t> version_ = 0;  // Odd during a change.
  std::atomic<Phase> phase_;
  std::atomic<Time> phase_began_;
  std::array<std::atomic<Duration>, 3> totals_{};
};

}  // namespace cqrt::detail

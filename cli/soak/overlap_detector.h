#pragma once

#include <atomic>
#include <cstdint>

namespace cqrt::soak {

/// The reference for "callbacks never overlap", for a queue and those created `with` it.
///
/// Thread: any. Relaxed, so that it adds no ordering which would hide the runtime's lack of one.
class OverlapDetector {
 public:
  static constexpr unsigned most_queues = 5;

  /// Returns whether the callback may run now. One that is not `alone` may run beside its like of
  /// the same queue.
  bool enter(unsigned queue, bool alone) {
    const std::uint64_t before = running_.fetch_add(unit(queue, alone), std::memory_order_relaxed);
    const std::uint64_t company = alone ? 0 : unit(queue, alone) * ((1U << lane_bits) - 1);
    if (alone && before == 0) ++calls_alone_;
    return (before & ~company) == 0;
  }

  void leave(unsigned queue, bool alone) {
    running_.fetch_sub(unit(queue, alone), std::memory_order_relaxed);
  }

 private:
  static constexpr unsigned lane_bits = 10;

  static std::uint64_t unit(unsigned queue, bool alone) {
    return std::uint64_t{1} << (lane_bits * (alone ? most_queues : queue));
  }

  std::atomic<std::uint64_t> running_ = 0;  // A count for each queue, and one of lone callbacks.
  std::uint64_t calls_alone_ = 0;  // Plain, so that ThreadSanitizer checks the order between calls.
};

}  // namespace cqrt::soak

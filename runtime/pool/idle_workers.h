#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "runtime/base/clock.h"
#include "runtime/base/futex.h"
#include "runtime/base/lists.h"

namespace cqrt::detail {

/// Where idle workers spin and sleep. They do not sleep inside TBB, where a spawn can miss a worker
/// that is just dozing off, and where each batch would cost a millisecond of spinning.
///
/// Thread: any. All is seq_cst: a producer publishes work and then reads the counts here, while a
/// worker changes its count and then looks for work, so one of them sees the other.
class IdleWorkers {
 public:
  explicit IdleWorkers(std::size_t workers) : beds_(workers) {}

  /// Returns when `has_work` holds, or at `deadline`. The caller must look for work afterwards.
  template <typename Predicate>
  void spin(Time deadline, const Predicate& has_work) {
    spinning_.fetch_add(1);
    for (unsigned looks = 1; !has_work(); ++looks) {
      if (looks % 16 == 0 && Clock::now() >= deadline) break;
      cpu_relax();
    }
    spinning_.fetch_sub(1);
  }

  /// Returns when woken, or at once if `has_work` holds.
  template <typename Predicate>
  void sleep(std::size_t worker, const Predicate& has_work) {
    Futex& asleep = beds_[worker].asleep;
    asleep.store(1);
    sleeping_.fetch_add(1);
    if (has_work()) asleep.store(0);
    while (asleep.load() != 0) futex_wait(asleep, 1);
    sleeping_.fetch_sub(1);
  }

  /// Makes sure that some idle worker, if there is one, looks for work.
  void wake_one() {
    if (spinning_.load() != 0 || sleeping_.load() == 0) return;
    // Always from the first, so that light traffic keeps one worker warm and the rest asleep.
    for (Bed& bed : beds_) {
      if (wake(bed)) return;
    }
  }

  void wake_all() {
    for (Bed& bed : beds_) wake(bed);
  }

 private:
  struct alignas(cache_line) Bed {
    Futex asleep = 0;
  };

  static bool wake(Bed& bed) {
    if (bed.asleep.load() == 0 || bed.asleep.exchange(0) == 0) return false;
    futex_wake(bed.asleep, 1);
    return true;
  }

  std::vector<Bed> beds_;
  alignas(cache_line) std::atomic<unsigned> spinning_ = 0;
  std::atomic<unsigned> sleeping_ = 0;
};

}  // namespace cqrt::detail

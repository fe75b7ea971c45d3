#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "runtime/base/futex.h"
#include "runtime/base/lists.h"

namespace cqrt::detail {

/// The workers that have no work. Each is either looking for some, which includes polling lent
/// queues that are empty, or asleep. They do not sleep inside TBB, where a spawn can miss a worker
/// that is just dozing off, and where each batch would cost a millisecond of spinning.
///
/// Thread: any. All is seq_cst: a producer publishes work and then reads the counts here, while a
/// worker changes its count and then looks for work, so one of them sees the other.
class IdleWorkers {
 public:
  explicit IdleWorkers(std::size_t workers) : beds_(workers) {}

  void start_looking() { looking_.fetch_add(1); }
  /// The caller must then see to it that any work which it leaves is looked for.
  void stop_looking() { looking_.fetch_sub(1); }
  [[nodiscard]] unsigned looking() const { return looking_.load(); }

  /// For a worker that is looking, as it is again afterwards. Returns when woken, or at once if
  /// `needed` holds.
  template <typename Predicate>
  void sleep(std::size_t worker, const Predicate& needed) {
    Futex& asleep = beds_[worker].asleep;
    asleep.store(1);
    sleeping_.fetch_add(1);
    stop_looking();
    if (needed()) asleep.store(0);
    while (asleep.load() != 0) futex_wait(asleep, 1);
    start_looking();
    sleeping_.fetch_sub(1);
  }

  /// Makes sure that some idle worker looks for work. False if there is none.
  bool wake_one() {
    if (looking() != 0) return true;
    if (sleeping_.load() == 0) return false;
    // Always from the first, so that light traffic keeps one worker warm and the rest asleep.
    for (Bed& bed : beds_) {
      if (wake(bed)) break;
    }
    return true;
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
  alignas(cache_line) std::atomic<unsigned> looking_ = 0;
  std::atomic<unsigned> sleeping_ = 0;
};

}  // namespace cqrt::detail

#pragma once

#include <atomic>
#include <mutex>

#include "runtime/base/lists.h"
#include "runtime/pool/strand.h"

namespace cqrt::detail {

/// What a worker does in one go: up to one budget of one strand.
struct Turn {
  Strand* strand = nullptr;
  Fifo<Task> tasks;
  bool concurrent = false;
};

/// The strands that have work, served round robin. TBB runs the newest task first, so it cannot be
/// left to choose: a saturated queue would starve the rest.
///
/// Thread: cores call `add`, which takes no lock; workers call the rest.
class RunQueue {
 public:
  void add(Strand& strand) { arrivals_.push(strand); }

  /// seq_cst, like `add`: see IdleWorkers.
  [[nodiscard]] bool has_work() const { return !arrivals_.empty() || any_ready_.load(); }

  /// Ends `turn`, if it has a strand, and replaces it with the next. False if there is none.
  bool advance(Turn& turn);
  /// Whether the strand of a finished turn may have the next one too, since no other waits.
  [[nodiscard]] bool may_prolong(const Turn& turn) const {
    // A strand that waits at the gate is not in the queue, and would starve unseen.
    return !turn.concurrent && !turn.strand->gate->shared.load() && !has_work();
  }
  /// Gives it that turn, with no lock, if it has serial tasks.
  static bool prolong(Turn& turn);

 private:
  void end(const Turn& turn);
  bool begin(Strand& strand, Turn& turn);
  void requeue_or_rest(Strand& strand);

  alignas(cache_line) Inbox<Strand> arrivals_;
  std::atomic<bool> any_ready_ = false;
  alignas(cache_line) std::mutex mutex_;
  Fifo<Strand> ready_;
};

}  // namespace cqrt::detail

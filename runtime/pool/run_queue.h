#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "runtime/base/lists.h"
#include "runtime/pool/balancer.h"
#include "runtime/pool/strand.h"
#include "runtime/pool/turn.h"

namespace cqrt::detail {

/// A runner's strands that have work, served round robin. TBB runs the newest task first, so it
/// cannot be left to choose: a saturated queue would starve the rest.
///
/// Thread: any calls `add`, which takes no lock; the runner's threads call the rest.
class RunQueue {
 public:
  RunQueue(const Runner& runner, unsigned threads)
      : runner_(runner), several_threads_(threads > 1), balancer_(runner) {}

  void add(Strand& strand) { arrivals_.push(strand); }
  /// These two are for any thread. A strand is stamped when it becomes ready, by whoever has it.
  void stamp(Strand& strand) const {
    strand.ready_at = times_waits_.load(std::memory_order_relaxed) ? read_ticks() : 0;
  }
  void time_waits(bool on) { times_waits_.store(on, std::memory_order_relaxed); }

  /// seq_cst, like `add`: see IdleWorkers.
  [[nodiscard]] bool has_work() const { return !arrivals_.empty() || any_ready_.load(); }
  /// How many strands are in line. Only for a runner with one thread.
  std::size_t length();

  /// Ends `turn`, if it has a strand, and replaces it with the next. False if there is none.
  bool advance(Turn& turn) {
    std::size_t places = SIZE_MAX;
    return advance_within(places, turn);
  }
  /// The same among the first `places` in line, which it counts down, for strands that cannot have
  /// a turn too. With none left it only ends the turn.
  bool advance_within(std::size_t& places, Turn& turn);
  /// Only ends it.
  void finish(Turn& turn) {
    std::size_t places = 0;
    advance_within(places, turn);
  }
  /// Whether the strand of a finished turn may have the next one too, since no other waits.
  [[nodiscard]] bool may_prolong(const Turn& turn) const {
    // A strand that waits at the gate is not in the queue, and would starve unseen.
    return !turn.concurrent && !turn.strand->gate->contested.load() && !has_work();
  }
  /// Gives it that turn, with no lock, if it has serial tasks or a source.
  static bool prolong(Turn& turn);

 private:
  void note_whether_ready();
  void end(const Turn& turn);
  void begin(Strand& strand, Turn& turn);
  bool pass_on(Strand& strand, MovableGate& gate);
  void requeue_or_rest(Strand& strand);

  alignas(cache_line) Inbox<Strand> arrivals_;
  std::atomic<bool> any_ready_ = false;
  std::atomic<bool> times_waits_ = false;  // Relaxed: it guards no data.
  alignas(cache_line) std::mutex mutex_;
  Fifo<Strand> ready_;
  const Runner& runner_;
  const bool several_threads_;
  Balancer balancer_;
};

}  // namespace cqrt::detail

#pragma once

#include <cqrt/stats.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "runtime/base/clock.h"
#include "runtime/base/counter.h"
#include "runtime/pool/site.h"
#include "runtime/pool/strand.h"

namespace cqrt::detail {

/// The gate of a movable queue, and of the queues made `with` it. They move as one, by a change of
/// the gate's site. A strand that turns up at the old runner afterwards is passed on.
///
/// Thread: the gate belongs to the runner of its site, which alone may move it, and only while no
/// turn is under way. When none of its strands is awake, it belongs to the home core. The store of
/// `site_` and the changes of `awake_` are seq_cst, and pass it on.
/// It has cache lines of its own, since the gate next to it in memory may be another core's.
class alignas(cache_line) MovableGate final : public Gate {
 public:
  explicit MovableGate(const Site& home) : home_(home), site_(&home), core_(home.core) {
    movable = true;
  }

  /// Null if the strand's gate is not movable.
  static MovableGate* of(const Strand& strand) {
    Gate* const gate = strand.gate.get();
    return gate != nullptr && gate->movable ? static_cast<MovableGate*>(gate) : nullptr;
  }

  // For any thread.
  [[nodiscard]] const Site& home() const { return home_; }
  [[nodiscard]] const Site& site() const { return *site_.load(); }
  [[nodiscard]] bool away() const { return &site() != &home_; }
  /// From now until as many `unpin`, every turn that begins does so at home.
  void pin();
  void unpin() { pins_.fetch_sub(1); }
  [[nodiscard]] bool pinned() const { return pins_.load() != 0; }
  void read(QueueStats& into) const;

  /// For the home core: a strand that no runner knew of has a task. Returns the runner for it.
  Runner& note_strand_awake();

  // For the runner.
  /// The runner knows of a strand no more. It must not touch the gate again.
  void note_strand_at_rest() { awake_.fetch_sub(1); }
  /// Counts a turn that found work. Now and then it returns the share of one thread's time that the
  /// gate's queues have had, and sets `span` to the time over which that was measured.
  std::optional<double> measure(Time began, Time ended, Duration& span);
  /// Whether `measure` has yet to see a turn at this site.
  [[nodiscard]] bool just_arrived() const { return !measured_since_; }
  void plan_move(const Site& destination) { destination_ = &destination; }
  /// Makes the move that is planned, or that a pin calls for. Returns the new runner, whose gate it
  /// then is, or null.
  Runner* depart();

 private:
  /// Whether all its queues have been without work for long enough to count as being at home.
  [[nodiscard]] bool rested(Time now) const;
  void move_to(const Site& site);

  const Site& home_;
  std::atomic<const Site*> site_;
  std::atomic<unsigned> awake_ = 0;  // Strands that a runner knows of.
  std::atomic<unsigned> pins_ = 0;   // seq_cst: a pin comes before the tasks that need it.
  const Site* destination_ = nullptr;
  std::optional<Time> measured_since_;
  Duration worked_{};
  std::optional<double> last_share_;

  // These are also for `read`, which may outlive the other cores. They are relaxed.
  std::atomic<Time> last_worked_{};
  std::atomic<unsigned> core_;
  Counter moves_;
};

}  // namespace cqrt::detail

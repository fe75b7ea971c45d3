#pragma once

#include "runtime/base/clock.h"
#include "runtime/pool/movable_gate.h"

namespace cqrt::detail {

/// Decides which of a runner's movable queues go elsewhere. The runner that cannot keep up decides,
/// since it is awake anyway: an idle one needs no timer, and one that keeps up reads nothing of the
/// others.
///
/// Thread: the runner's, under its run queue's mutex.
class Balancer {
 public:
  explicit Balancer(const Runner& runner) : runner_(runner) {}

  /// Call it at the end of each turn that found work. It may plan a move.
  void note_turn(MovableGate& gate, Time began, Time now);

 private:
  void review(const Site& home, Time now);
  bool offer_to(const Site& site, Time now);

  const Runner& runner_;
  Time reviewed_at_{};
  Time next_review_{};
  Duration guests_worked_{};  // Since the last review, by queues whose home is elsewhere.

  // What the last review decided.
  bool sending_guests_home_ = false;
  const Site* borrower_ = nullptr;
  double imbalance_ = 0;  // In threads: what this runner still has over the borrower.
};

}  // namespace cqrt::detail

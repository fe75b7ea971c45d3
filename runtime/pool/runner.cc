#include "runtime/pool/runner.h"

#include "runtime/base/load_meter.h"
#include "runtime/pool/movable_gate.h"

namespace cqrt::detail {

void Runner::submit(Strand& strand, StrandTask& task) noexcept {
  if (!strand.inbox.push(task)) return;  // A runner knows of the strand, and will look again.
  run_queue_.stamp(strand);
  MovableGate* const movable = MovableGate::of(strand);
  (movable == nullptr ? *this : movable->note_strand_awake()).add(strand);
}

bool Runner::claim(Time now) {
  Time until = claimed_until_.load(std::memory_order_relaxed);
  return now >= until && claimed_until_.compare_exchange_strong(until, now + 2 * LoadMeter::period,
                                                                std::memory_order_relaxed);
}

}  // namespace cqrt::detail

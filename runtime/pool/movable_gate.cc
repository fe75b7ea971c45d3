#include "runtime/pool/movable_gate.h"

#include <algorithm>
#include <utility>

#include "runtime/base/load_meter.h"

namespace cqrt::detail {
namespace {

/// Far longer than a spin window. A core that has been relieved leaves its queues short gaps, and
/// going home in each would undo the move.
constexpr Duration rest = std::chrono::milliseconds(5);

}  // namespace

void MovableGate::pin() {
  pins_.fetch_add(1);
  contested = true;  // Only the start of a turn looks at the pins.
}

void MovableGate::read(QueueStats& into) const {
  into.moves = moves_.get();
  into.holder_core = core_.load(std::memory_order_relaxed);
  if (into.holder_core == into.core || awake_.load() != 0 || !rested(Clock::now())) return;
  // The way home takes no step until there is work again.
  into.holder_core = into.core;
  ++into.moves;
}

bool MovableGate::rested(Time now) const {
  return now - last_worked_.load(std::memory_order_relaxed) >= rest;
}

Runner& MovableGate::note_strand_awake() {
  if (awake_.fetch_add(1) == 0 && rested(Clock::now())) move_to(home_);
  return *site().runner;
}

std::optional<double> MovableGate::measure(Time began, Time ended, Duration& span) {
  last_worked_.store(ended, std::memory_order_relaxed);
  // From the end of one turn to the end of another, so that it covers whole rounds.
  if (!measured_since_) {
    measured_since_ = ended;
    return std::nullopt;
  }
  worked_ += ended - began;
  span = ended - *measured_since_;
  if (span < LoadMeter::period) return std::nullopt;
  measured_since_ = ended;
  // The greater of two, since one stall of the thread between turns makes a share look small.
  const double share = share_of(std::exchange(worked_, {}), span);
  const std::optional<double> before = std::exchange(last_share_, share);
  return before ? std::optional(std::max(*before, share)) : std::nullopt;
}

Runner* MovableGate::depart() {
  const Site* const destination = pinned() ? &home_ : destination_;
  if (destination == nullptr || destination == &site()) return nullptr;
  move_to(*destination);
  return destination->runner;
}

void MovableGate::move_to(const Site& site) {
  destination_ = nullptr;
  measured_since_.reset();
  worked_ = {};
  last_share_.reset();
  if (&site == site_.load()) return;
  moves_.add();
  core_.store(site.core, std::memory_order_relaxed);
  site_.store(&site);
}

}  // namespace cqrt::detail

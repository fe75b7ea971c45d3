#include "runtime/pool/run_queue.h"

#include <utility>

#include "runtime/pool/runner.h"

namespace cqrt::detail {
namespace {

bool has_concurrent_task(const Strand& strand) {
  return !strand.tasks.empty() && strand.tasks.front()->concurrent;
}

bool has_more(const Strand& strand) { return !strand.tasks.empty() || strand.source != nullptr; }

void take_one_budget(Strand& strand, Turn& turn) {
  const unsigned budget = strand.budget.load(std::memory_order_relaxed);
  for (unsigned cost = 0; !strand.tasks.empty() && !has_concurrent_task(strand);) {
    cost += strand.tasks.front()->cost;
    if (cost > budget && !turn.tasks.empty()) break;
    turn.tasks.push(*strand.tasks.pop());
  }
  // No batch is handed over while there is a source, so drawing from it passes none.
  if (strand.source != nullptr) turn.allowance = budget;
}

}  // namespace

std::size_t RunQueue::length() {
  arrivals_.take_all(ready_);
  note_whether_ready();
  std::size_t count = 0;
  for (const Strand* strand = ready_.front(); strand != nullptr; strand = strand->next) ++count;
  return count;
}

bool RunQueue::advance_within(std::size_t& places, Turn& turn) {
  const Turn ended = std::exchange(turn, {});  // Outlives the lock, since it may own the strand.
  std::unique_lock lock(mutex_, std::defer_lock);
  if (several_threads_) lock.lock();
  arrivals_.take_all(ready_);  // First, so that they go ahead of the strand that was just served.
  if (ended.strand != nullptr) end(ended);
  for (; places != 0 && turn.strand == nullptr && !ready_.empty(); --places) {
    begin(*ready_.pop(), turn);
  }
  if (turn.strand == ended.strand) turn.ready_at = 0;  // It has only waited for its own call.
  note_whether_ready();
  return turn.strand != nullptr;
}

void RunQueue::note_whether_ready() {
  // Relaxed: it is stored only under the mutex.
  if (any_ready_.load(std::memory_order_relaxed) == ready_.empty()) any_ready_ = !ready_.empty();
}

/// Leaves `turn` empty if the strand cannot have one here and now.
void RunQueue::begin(Strand& strand, Turn& turn) {
  MovableGate* const movable = MovableGate::of(strand);
  if (movable != nullptr && pass_on(strand, *movable)) return;
  if (strand.gate->taken) {
    strand.gate->waiting.push(strand);
    return;
  }
  strand.inbox.take_all(strand.tasks);
  turn.core = strand.core;
  turn.ready_at = strand.ready_at;

  if (has_concurrent_task(strand)) {
    turn.strand = &strand;
    turn.concurrent = true;
    turn.tasks.push(*strand.tasks.pop());
    ++strand.running;
    stamp(strand);
    requeue_or_rest(strand);
    return;
  }
  if (strand.running != 0) {
    strand.blocked = true;
    return;
  }

  turn.strand = &strand;
  strand.gate->taken = true;
  take_one_budget(strand, turn);
  if (movable != nullptr) {
    turn.core = movable->site().core;
    turn.began = Clock::now();
  }
}

/// Gives the strand to another runner if its gate has moved, or moves now.
bool RunQueue::pass_on(Strand& strand, MovableGate& gate) {
  Runner* runner = gate.site().runner;
  if (runner == &runner_) runner = gate.taken ? nullptr : gate.depart();
  if (runner != nullptr) runner->add(strand);
  return runner != nullptr;
}

bool RunQueue::prolong(Turn& turn) {
  Strand& strand = *turn.strand;
  strand.inbox.take_all(strand.tasks);
  if (!has_more(strand) || has_concurrent_task(strand)) return false;
  take_one_budget(strand, turn);
  return true;
}

void RunQueue::end(const Turn& turn) {
  Strand& strand = *turn.strand;
  if (turn.concurrent) {
    if (--strand.running == 0 && std::exchange(strand.blocked, false)) {
      stamp(strand);
      ready_.push(strand);
    }
    return;
  }
  stamp(strand);
  strand.gate->taken = false;
  while (Strand* const waiting = strand.gate->waiting.pop()) ready_.push(*waiting);
  if (MovableGate* const movable = MovableGate::of(strand)) {
    if (turn.worked) balancer_.note_turn(*movable, turn.began, Clock::now());
    // Now, rather than after a round in the very line that is too long.
    if ((has_more(strand) || !strand.inbox.empty()) && pass_on(strand, *movable)) return;
  }
  requeue_or_rest(strand);
}

void RunQueue::requeue_or_rest(Strand& strand) {
  MovableGate* const movable = MovableGate::of(strand);
  // Once the inbox is marked, the core's next push adds the strand again.
  if (has_more(strand) || !strand.inbox.mark_if_empty()) return ready_.push(strand);
  if (movable != nullptr) movable->note_strand_at_rest();
}

}  // namespace cqrt::detail

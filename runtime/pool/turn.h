#pragma once

#include <memory>
#include <utility>

#include "runtime/pool/strand.h"

namespace cqrt::detail {

/// What a runner's thread does in one go: up to one budget of one strand's tasks, and up to one
/// budget from its source.
struct Turn {
  [[nodiscard]] bool has_more() const { return !tasks.empty() || allowance != 0; }

  /// Call it when the run queue has given the thread this turn.
  void begin(Activity& activity) const { activity.timer.begin_turn(activity.calls(), ready_at); }

  /// Runs one task, or draws once. There must be more.
  void step(RunnerThread& thread) {
    if (StrandTask* const task = tasks.pop()) {
      thread.note_work();
      worked = true;
      if (auto owner = task->run(thread.activity())) strand_owner = std::move(owner);
      return;
    }
    const Source::Draw draw = strand->source->draw(thread, allowance);
    worked |= draw.worked;
    allowance = draw.allowance;
  }

  Strand* strand = nullptr;
  Fifo<StrandTask> tasks{};
  unsigned allowance = 0;  ///< For the source.
  unsigned core = 0;       ///< The one that the thread works for meanwhile.
  bool concurrent = false;
  bool worked = false;
  Ticks ready_at = 0;  ///< The strand's.
  Time began{};        ///< Only behind a MovableGate.
  std::shared_ptr<void> strand_owner{};
};

}  // namespace cqrt::detail

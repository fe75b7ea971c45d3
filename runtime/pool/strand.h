#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "runtime/base/activity.h"
#include "runtime/base/clock.h"
#include "runtime/base/lists.h"

namespace cqrt::detail {

/// A piece of a queue's work that its core hands to a runner: a batch, a callback or a loan.
class StrandTask {
 public:
  StrandTask() = default;
  StrandTask(const StrandTask&) = delete;
  StrandTask& operator=(const StrandTask&) = delete;

  /// The runner does not touch the task again. It keeps the result until it is done with the
  /// strand, which lets a queue's last task outlive the queue's other owners.
  virtual std::shared_ptr<void> run(Activity& activity) noexcept = 0;

  StrandTask* next = nullptr;
  unsigned cost = 1;        ///< Counts against the strand's budget.
  bool concurrent = false;  ///< May run beside other such tasks of its strand.

 protected:
  ~StrandTask() = default;
};

/// A thread that runs strands, as their work sees it.
class RunnerThread {
 public:
  virtual Activity& activity() = 0;
  /// Call it before any of the host's code runs.
  virtual void note_work() noexcept = 0;
  /// A look for work has found none. Returns the time.
  virtual Time note_idleness() noexcept = 0;
  /// Whether another thread needs this one's CPU. Call it after `note_idleness`.
  [[nodiscard]] virtual bool crowded() const = 0;

 protected:
  ~RunnerThread() = default;
};

/// Work that a runner must look for by itself: the CQ of a queue that is lent to it.
class Source {
 public:
  struct Draw {
    bool worked = false;
    unsigned allowance = 0;  ///< What is left of the turn.
  };

  /// Looks once, and does at most `allowance` of what it finds. A source that is finished clears
  /// its strand's pointer, and leaves no allowance.
  virtual Draw draw(RunnerThread& thread, unsigned allowance) noexcept = 0;

 protected:
  ~Source() = default;
};

struct Strand;

/// Lets one strand run at a time. Queues that were created `with` each other share one.
struct Gate {
  bool taken = false;
  bool movable = false;  ///< It is a MovableGate.
  /// No strand may keep it for a second turn. Set before a second strand has any task.
  std::atomic<bool> contested = false;
  Fifo<Strand> waiting;
};

/// One queue's tasks, in order.
///
/// Thread: the home core pushes to `inbox`. The rest is the runner's, under its run queue's mutex,
/// but `tasks` and `source` belong to the thread whose serial turn it is.
struct Strand {
  Strand(unsigned core_index, unsigned turn_budget, std::shared_ptr<Gate> shared_gate)
      : core(core_index), budget(turn_budget), gate(std::move(shared_gate)) {
    inbox.mark_if_empty();
  }

  const unsigned core;
  std::atomic<unsigned> budget;  ///< The home core sets it. Relaxed: it guards no data.
  const std::shared_ptr<Gate> gate;
  Inbox<StrandTask> inbox;  ///< Marked while no runner knows of the strand.
  Fifo<StrandTask> tasks;
  Source* source = nullptr;  ///< While it has one, the strand is always ready.
  Strand* next = nullptr;
  Ticks ready_at = 0;       ///< When it was put in line, or zero if calls were not timed then.
  unsigned running = 0;     ///< Concurrent tasks under way.
  bool blocked = false;     ///< Its next task waits for those to end.
  bool pins_gate = false;   ///< It has pinned its MovableGate. Not the runner's: see Consumer::pin.
  bool own_budget = false;  ///< It does not follow the config's. Not the runner's either.
};

}  // namespace cqrt::detail

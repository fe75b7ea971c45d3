#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "runtime/base/activity.h"
#include "runtime/base/lists.h"

namespace cqrt::detail {

/// A piece of a queue's work that its core hands to a pool: a batch, or a callback.
class Task {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  /// The pool does not touch the task again. It keeps the result until it is done with the strand,
  /// which lets a queue's last task outlive the queue's other owners.
  virtual std::shared_ptr<void> run(Activity& activity) noexcept = 0;

  Task* next = nullptr;
  unsigned cost = 1;        ///< Counts against the strand's budget.
  bool concurrent = false;  ///< May run beside other such tasks of its strand.

 protected:
  ~Task() = default;
};

struct Strand;

/// Lets one strand run at a time. Queues that were created `with` each other share one.
struct Gate {
  bool taken = false;
  std::atomic<bool> shared = false;  ///< Set before a second strand has any task.
  Fifo<Strand> waiting;
};

/// One queue's tasks, in order.
///
/// Thread: the core pushes to `inbox`. The rest is the workers', under their pool's mutex, but
/// `tasks` belongs to the worker whose serial turn it is.
struct Strand {
  Strand(unsigned core_index, unsigned turn_budget, std::shared_ptr<Gate> shared_gate)
      : core(core_index), budget(turn_budget), gate(std::move(shared_gate)) {
    inbox.mark_if_empty();
  }

  const unsigned core;
  const unsigned budget;
  const std::shared_ptr<Gate> gate;
  Inbox<Task> inbox;  ///< Marked while no worker knows of the strand.
  Fifo<Task> tasks;
  Strand* next = nullptr;
  unsigned running = 0;  ///< Concurrent tasks under way.
  bool blocked = false;  ///< Its next task waits for those to end.
};

}  // namespace cqrt::detail

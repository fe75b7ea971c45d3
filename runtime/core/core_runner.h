#pragma once

#include <atomic>

#include "runtime/core/queue_set.h"
#include "runtime/pool/runner.h"

namespace cqrt::detail {

/// A core's own thread as a runner. Movable queues that have no pool keep their work on strands, as
/// pooled ones do, so that a core can take over another's in the same way.
///
/// Thread: as a Runner, any; the rest is the core's.
class CoreRunner final : public Runner, private RunnerThread, private Mail {
 public:
  /// It sets `called` when it has got a strand, and the loop must then call `serve`.
  CoreRunner(QueueSet& set, bool& called) : Runner(1), set_(set), called_(called) {}

  [[nodiscard]] bool has_strands() const { return run_queue().has_work(); }
  /// Gives each strand one turn.
  void serve();

  /// How many strands the last `serve` left for the next. For any thread.
  [[nodiscard]] unsigned strands() const { return static_cast<unsigned>(strands_.get()); }
  [[nodiscard]] double working_threads(Time now) const override {
    return set_.clock.load().read(now);
  }

 private:
  void wake() noexcept override;
  void deliver() noexcept override;  // The mail that wake sends.

  Activity& activity() override { return set_.activity; }
  void note_work() noexcept override { set_.clock.note_work(); }
  // The loop itself finds out whether the whole turn was idle.
  Time note_idleness() noexcept override { return Clock::now(); }
  [[nodiscard]] bool crowded() const override { return set_.clock.crowded(); }

  QueueSet& set_;
  bool& called_;
  Counter strands_;
  alignas(cache_line) std::atomic<bool> woken_ = false;
};

}  // namespace cqrt::detail

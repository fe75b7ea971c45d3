#pragma once

#include <atomic>

#include "runtime/base/clock.h"
#include "runtime/pool/run_queue.h"
#include "runtime/pool/strand.h"

namespace cqrt::detail {

/// Threads that run strands: a pool's workers, or a core's own thread.
///
/// Thread: any. Lifetime: it outlives every open queue.
class Runner {
 public:
  explicit Runner(unsigned threads) : run_queue_(*this, threads), threads_(threads) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// For the strand's home core, whose runner this is. The task runs wherever the strand has moved.
  /// Lock-free, and allocates nothing, as is the next.
  void submit(Strand& strand, StrandTask& task) noexcept;
  /// Takes a strand that has work, and that no other runner has in line.
  void add(Strand& strand) noexcept {
    run_queue_.add(strand);
    wake();
  }

  void time_waits(bool on) { run_queue_.time_waits(on); }

  [[nodiscard]] unsigned threads() const { return threads_; }
  /// How many of them have been working lately, on average.
  [[nodiscard]] virtual double working_threads(Time now) const = 0;
  /// Reserves its idle time for one runner that has too much work, until its load shows the result.
  bool claim(Time now);

 protected:
  ~Runner() = default;
  /// Makes sure that a thread looks at the run queue.
  virtual void wake() noexcept = 0;

  RunQueue& run_queue() { return run_queue_; }
  [[nodiscard]] const RunQueue& run_queue() const { return run_queue_; }

 private:
  RunQueue run_queue_;
  const unsigned threads_;
  std::atomic<Time> claimed_until_{};  // Relaxed: it guards no data.
};

}  // namespace cqrt::detail

#pragma once

#include <cqrt/stats.h>

#include <atomic>
#include <cstddef>
#include <ctime>

#include "runtime/base/activity.h"
#include "runtime/base/load_meter.h"
#include "runtime/base/spin_guard.h"
#include "runtime/base/spin_window.h"
#include "runtime/base/time_account.h"
#include "runtime/pool/turn.h"

namespace cqrt::detail {

class Pool;

/// One thread of a pool. It takes turns from the run queue, helps cqrt::parallel, spins or sleeps.
///
/// Thread: its own, but any may call `read`, and read `activity` and `load`.
class Worker final : public RunnerThread {
 public:
  Worker(Pool& pool, std::size_t index, WatchdogSwitch& watchdog);

  /// In the pool's arena. Returns when the pool stops.
  void work();
  /// The pool of the worker that calls, or null.
  static Pool* pool_of_this_thread();

  Activity& activity() override { return activity_; }
  [[nodiscard]] const LoadMeter& load() const { return load_; }
  /// All but the CPU and the queue's name.
  void read(WorkerStats& into) const;

 private:
  void note_work() noexcept override;
  Time note_idleness() noexcept override;
  [[nodiscard]] bool crowded() const override { return guard_.crowded(now_); }

  void follow_tuning();
  bool next_turn();
  bool prolong_turn();
  [[nodiscard]] bool one_too_many() const;
  void sleep_if_one_too_many();
  void wait_for_work();
  void help();
  void sleep();
  void stop_looking();

  Activity activity_;
  Pool& pool_;
  const std::size_t index_;
  Turn turn_;
  bool looking_ = false;  // It counts as such in IdleWorkers.
  Time now_{};            // As of its last look.
  Time idle_since_{};
  SpinWindow window_;
  SpinGuard guard_;
  LoadMeter load_;
  TimeAccount account_{TimeAccount::asleep, Clock::now()};
  std::atomic<clockid_t> cpu_clock_ = 0;  // Zero until it starts. Relaxed: it guards no data.
};

}  // namespace cqrt::detail

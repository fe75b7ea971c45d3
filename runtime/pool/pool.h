#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "runtime/base/services.h"
#include "runtime/config/tuning.h"
#include "runtime/pool/helpers.h"
#include "runtime/pool/idle_workers.h"
#include "runtime/pool/runner.h"
#include "runtime/pool/worker.h"

namespace cqrt::detail {

/// A oneTBB arena and the pinned workers that live in it. Every slot of the arena is reserved, so
/// TBB adds no thread of its own and the host's TBB limits do not apply.
///
/// Thread: `start` and `stop` from the runtime's owner; the rest from any.
class Pool final : public Runner {
 public:
  /// `core` is the index of the first core that uses it, and `plan` is that core's.
  Pool(Services& services, unsigned core, const CorePlan& plan);
  ~Pool();

  /// Starts the threads, each of which first calls `pin` with its CPU. Throws Error.
  void start(const std::function<void(unsigned)>& pin);
  /// Lets the workers finish what was submitted, and joins them.
  void stop();

  /// One call at a time.
  void follow(const CorePlan& plan) {
    if (tuning_.follow(plan)) idle_.wake_all();
  }
  /// All but the names of the queues.
  void read(CoreStats& into) const;

  /// See cqrt::parallel.
  static void call_with_helpers(const std::function<void()>& function);

  [[nodiscard]] double working_threads(Time now) const override;
  std::deque<Worker>& workers() { return workers_; }

 private:
  friend class Worker;
  struct Arena;

  void wake() noexcept override {
    if (!idle_.wake_one()) helpers_.dismiss_all();
  }
  /// Whether a strand is in line, and no worker is looking.
  [[nodiscard]] bool has_unseen_work() const {
    return run_queue().has_work() && idle_.looking() == 0;
  }
  [[nodiscard]] bool calls_every_worker() const { return helpers_.invited() || stopping_.load(); }

  IdleWorkers idle_;
  Helpers helpers_;
  std::atomic<bool> stopping_ = false;  // seq_cst: see IdleWorkers.
  Services& services_;
  const unsigned core_;
  Tuning tuning_;
  const std::vector<unsigned> cpus_;
  std::unique_ptr<Arena> arena_;
  std::deque<Worker> workers_;
  std::vector<std::thread> threads_;
};

}  // namespace cqrt::detail

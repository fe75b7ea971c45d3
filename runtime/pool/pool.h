#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "runtime/base/activity.h"
#include "runtime/base/services.h"
#include "runtime/base/spin_window.h"
#include "runtime/pool/idle_workers.h"
#include "runtime/pool/run_queue.h"
#include "runtime/pool/strand.h"

namespace cqrt::detail {

/// A oneTBB arena and the pinned workers that live in it. Every slot of the arena is reserved, so
/// TBB adds no thread of its own and the host's TBB limits do not apply.
///
/// Thread: `submit` from any core; the rest from the runtime's owner.
class Pool {
 public:
  Pool(Services& services, std::string name, std::vector<unsigned> cpus, SpinWindow window);
  ~Pool();

  /// Starts the threads, each of which first calls `pin` with its CPU. Throws Error.
  void start(const std::function<void(unsigned)>& pin);
  /// Lets the workers finish what was submitted, and joins them.
  void stop();

  /// Lock-free, and allocates nothing.
  void submit(Strand& strand, Task& task) noexcept;

  [[nodiscard]] unsigned workers() const { return static_cast<unsigned>(cpus_.size()); }
  [[nodiscard]] const std::deque<Activity>& activities() const { return activities_; }

 private:
  struct Arena;

  void work(std::size_t worker);
  void linger(Turn& turn, const SpinWindow& window);
  bool wait_for_turn(std::size_t worker, SpinWindow& window, Turn& turn);

  RunQueue run_queue_;
  IdleWorkers idle_;
  std::atomic<bool> stopping_ = false;  // seq_cst: see IdleWorkers.
  Services& services_;
  const std::string name_;
  const std::vector<unsigned> cpus_;
  const SpinWindow initial_window_;
  std::unique_ptr<Arena> arena_;
  std::deque<Activity> activities_;
  std::vector<std::thread> threads_;
};

}  // namespace cqrt::detail

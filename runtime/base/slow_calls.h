#pragma once

#include <cqrt/stats.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <utility>

#include "runtime/base/call_timer.h"
#include "runtime/base/fork_guard.h"
#include "runtime/base/log.h"

namespace cqrt::detail {

/// Counts a runtime's slow calls, keeps the latest, and tells the host of them.
///
/// Thread: `set_hook` while no callback can run; the rest from any.
class SlowCalls {
 public:
  using Hook = std::function<void(const SlowCall&)>;

  SlowCalls(const Log& log, const ForkGuard& fork) : log_(log), fork_(fork) {}

  void set_hook(Hook hook) { hook_ = std::move(hook); }
  /// Returns it for the threads' CallTimers.
  Ticks set_limit(Duration limit);

  /// On the thread that made the call. `queue_id` is zero for a core's own callback.
  void report(std::uint64_t queue_id, const std::string& queue, CallTimes times) noexcept;
  void read(Stats& into) const;

 private:
  /// Returns the line to log, if any.
  std::string record(const SlowCall& call);
  /// These two need the mutex.
  bool may_log();
  [[nodiscard]] std::string describe(const SlowCall& call) const;

  const Log& log_;
  const ForkGuard& fork_;
  Hook hook_;

  mutable std::mutex mutex_;  // For the rest.
  Duration limit_{};
  std::uint64_t count_ = 0;
  // Apart, so that the calls which waited behind a long one do not push it out.
  std::deque<SlowCall> ran_long_;
  std::deque<SlowCall> waited_long_;
  Time period_ends_{};
  unsigned lines_left_ = 0;
  std::uint64_t unlogged_ = 0;
};

}  // namespace cqrt::detail

#pragma once

#include <cqrt/runtime.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

#include "cli/soak/adapter.h"
#include "cli/soak/report.h"

namespace cqrt::soak {

/// What the queues and connections of one episode share.
///
/// Thread: any. A flag is set before the act that it stands for, and all is seq_cst, so whoever
/// sees the act's effect also sees the flag.
class Stage {
 public:
  Stage(Runtime& the_runtime, Adapter& the_adapter, Tally& the_tally, std::string label)
      : runtime(the_runtime), adapter(the_adapter), tally(the_tally), label_(std::move(label)) {}

  void violation(Count count, const std::string& message, std::uint64_t amount = 1) const {
    tally.violation(count, label_ + ", " + message, amount);
  }

  /// Whether the device may fail calls that it would normally grant.
  [[nodiscard]] bool unsound() const { return killed || failing_calls; }

  /// Counts a callback or an action that the episode has to wait for.
  void expect() { ++pending_; }
  void fulfil() {
    const int left = --pending_;
    if (left < 0) violation(Count::other_violations, "a callback ran twice");
    if (left <= 0) notify();
  }
  [[nodiscard]] bool settled() const { return pending_ <= 0; }

  /// Has the driver look again at what it waits for.
  void notify() {
    {
      const std::lock_guard lock(mutex_);
      notified_ = true;
    }
    changed_.notify_one();
  }
  /// For the driver. False if `deadline` came first.
  bool wait_for_change(std::chrono::steady_clock::time_point deadline) {
    std::unique_lock lock(mutex_);
    return changed_.wait_until(lock, deadline, [this] { return std::exchange(notified_, false); });
  }

  Runtime& runtime;
  Adapter& adapter;
  Tally& tally;
  std::atomic<bool> killed = false;
  std::atomic<bool> failing_calls = false;
  /// Orders releases against deliveries: a release moves it on, and a delivery reads it.
  std::atomic<std::uint64_t> clock = 0;

 private:
  const std::string label_;
  std::atomic<int> pending_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool notified_ = false;
};

}  // namespace cqrt::soak

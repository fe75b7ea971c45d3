#pragma once

#include <cqrt/runtime.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "cli/soak/adapter.h"
#include "cli/soak/dice.h"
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

  /// A home for a queue. The spare core is seldom one, since only an idle core borrows.
  [[nodiscard]] unsigned choose_core(Dice dice) const {
    const std::size_t cores = runtime.cores().size();
    unsigned core = dice.below(cores);
    while (core == spare_core && !dice.one_in(16)) core = dice.below(cores);
    return core;
  }

  /// Whether the device may fail calls that it would normally grant.
  [[nodiscard]] bool unsound() const { return killed || failing_calls != 0; }

  /// Counts a fault that has been injected.
  void note(Fault fault) {
    tally.add(Count::faults);
    faults_met_ |= 1U << static_cast<unsigned>(fault);
  }
  /// A bit for each Fault.
  [[nodiscard]] unsigned faults_met() const { return faults_met_; }

  void note_qp_number(std::uint32_t number) {
    const std::lock_guard lock(mutex_);
    if (adapter.reuses_qp_numbers() && !qp_numbers_.insert(number).second) {
      note(Fault::reused_qp_number);
    }
  }

  /// Returns whether `on_closed` may get `error`, and counts the CQ if it is now lost for good.
  bool accept_close(std::error_code error, bool in_use) {
    if (!error) return true;
    // A starved host may hold the ack for longer than a close waits.
    if (error.value() == ETIMEDOUT) return adapter.forwarder() != nullptr;
    if (!adapter.allowances().repeats_destroy) ++forfeited_cqs;
    return failing_calls != 0 || (error.value() == EBUSY && in_use);
  }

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
  /// For the driver, whose pulse bounds the wait.
  void wait_until(const std::function<bool()>& done) {
    while (!done()) wait_for_change(std::chrono::steady_clock::now() + std::chrono::hours(1));
  }

  Runtime& runtime;
  Adapter& adapter;
  Tally& tally;
  std::optional<unsigned> spare_core;  ///< Set before the first queue is made.
  std::atomic<bool> heated = false;    ///< Streams run, and handlers take their time over them.
  std::atomic<bool> killed = false;
  std::atomic<unsigned> failing_calls = 0;
  /// Set before the first QP is made, since a retire that began before a hang must end too.
  std::atomic<bool> may_hang = false;
  std::atomic<unsigned> forfeited_cqs = 0;
  /// Orders releases against deliveries: a release moves it on, and a delivery reads it.
  std::atomic<std::uint64_t> clock = 0;

 private:
  const std::string label_;
  std::atomic<int> pending_ = 0;
  std::atomic<unsigned> faults_met_ = 0;
  std::mutex mutex_;  // Guards the rest.
  std::set<std::uint32_t> qp_numbers_;
  std::condition_variable changed_;
  bool notified_ = false;
};

}  // namespace cqrt::soak

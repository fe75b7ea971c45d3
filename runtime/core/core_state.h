#pragma once

#include <cqrt/stats.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <system_error>
#include <thread>
#include <unordered_set>

#include "runtime/base/thread.h"
#include "runtime/core/driver_seat.h"
#include "runtime/core/loop.h"

namespace cqrt::detail {

class Job;

/// The host's hooks, bound to one core. Any may be empty.
struct CoreHooks {
  std::function<void()> on_start{};
  std::function<bool()> on_turn{};
  std::function<void()> on_exit{};
};

/// A core: its loop, whoever drives it, and the host's work on it.
///
/// Thread: `set_hooks`, `start` and `stop` from the runtime's owner; `loop`, `jobs` and `call_host`
/// from the core; the rest from any. Lifetime: handles share it, so it may outlive the Runtime.
class CoreState final : public HomeCore, private Mail, private SlowCallListener {
 public:
  CoreState(unsigned index, CorePlan plan, bool host_driven, CoreLinks links);

  static CoreState& of(const QueueState& queue) { return static_cast<CoreState&>(queue.home()); }

  void set_hooks(CoreHooks hooks);
  /// Starts the core's thread, which first calls `pin`. Throws Error, or what `on_start` threw.
  void start(const std::function<void()>& pin);
  /// Call it when no queue is left. Delivers the remaining mails and runs `on_exit`.
  void stop();

  /// One call at a time. Returns whether anything has changed, and the queues must then be
  /// notified.
  bool follow(const CorePlan& plan) noexcept;

  /// As it was at the start. What has changed since is in `tuning`.
  [[nodiscard]] const CorePlan& plan() const { return plan_; }
  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  [[nodiscard]] unsigned index() const override { return index_; }
  [[nodiscard]] bool host_driven() const override { return host_driven_; }
  [[nodiscard]] bool between_host_turns() const override { return host_driven_ && seat_.empty(); }
  [[nodiscard]] Services& services() const override { return *links_.services; }
  [[nodiscard]] const CoreLinks& links() const { return links_; }
  [[nodiscard]] const DriverSeat& seat() const { return seat_; }
  [[nodiscard]] bool ended() const { return finished_ || services().fork.in_child(); }
  /// Relaxed, here and in note_closed: the count orders nothing.
  [[nodiscard]] unsigned queue_count() const {
    return queue_count_.load(std::memory_order_relaxed);
  }
  void note_closed() override { queue_count_.fetch_sub(1, std::memory_order_relaxed); }
  /// "core N", for messages.
  [[nodiscard]] std::string label() const { return "core " + std::to_string(index_); }
  [[nodiscard]] CoreStats stats() const;

  /// Before `attach`, for a wait object whose CQ has a channel of its own.
  void make_direct(QueueState& queue);
  void attach(std::shared_ptr<QueueState> queue);
  std::error_code post(std::function<void()> function);
  /// See Core::poll.
  unsigned poll(unsigned budget, Duration timeout) noexcept;
  /// One turn of a core that has no thread, unless another thread is taking one.
  Loop::Progress drive(unsigned budget) noexcept;

  Reactor& reactor() { return reactor_; }
  Mailbox& mailbox() override { return reactor_.mailbox(); }
  Site& site(bool pooled) override { return pooled ? pool_site_ : own_site_; }
  [[nodiscard]] bool has_turn_hook() const override { return has_turn_hook_; }
  void request_turn() noexcept override;
  Activity& activity() override { return activity_; }
  Timers& timers() override { return reactor_.timers(); }
  Loop& loop() { return loop_; }
  std::unordered_set<std::shared_ptr<Job>>& jobs() { return jobs_; }
  /// For the mails that start and end jobs.
  Lane& job_lane() { return job_lane_; }

  /// Runs the host's code under the watchdog, and logs what it throws.
  template <typename Function>
  void call_host(const char* what, const Function& function) noexcept {
    loop_.queues().clock.note_work();
    guard(what, function);
  }

 private:
  template <typename Function>
  void guard(const char* what, const Function& function) noexcept {
    const Activity::TimedScope scope(activity_, Activity::no_queue, *this);
    try {
      function();
    } catch (...) {
      log_exception(what);
    }
  }
  void deliver() noexcept override;  // The mail that request_turn sends.
  void on_slow_call(CallTimes times) noexcept override;
  void log_exception(const char* thrower) noexcept;
  [[nodiscard]] ThreadRole role() const;
  void finish();

  const unsigned index_;
  const bool host_driven_;
  const CorePlan plan_;
  Tuning tuning_{plan_};
  const CoreLinks links_;
  Activity activity_;
  Reactor reactor_;
  Loop loop_;
  Site own_site_{.runner = &loop_.runner(), .core = index_};
  Site pool_site_{.runner = links_.pool, .core = index_};
  DriverSeat seat_;
  CoreHooks hooks_;
  std::unordered_set<std::shared_ptr<Job>> jobs_;
  Lane job_lane_;
  Lane post_lane_;
  std::uint64_t exceptions_ = 0;
  bool has_turn_hook_ = false;
  bool started_ = false;
  std::atomic<unsigned> queue_count_ = 0;
  std::atomic<bool> finished_ = false;
  std::atomic<bool> misuse_logged_ = false;
  std::thread thread_;
  alignas(cache_line) std::atomic<bool> turn_requested_ = false;
};

}  // namespace cqrt::detail

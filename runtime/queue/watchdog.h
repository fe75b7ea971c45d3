#pragma once

#include <cqrt/stats.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runtime/base/activity.h"
#include "runtime/base/services.h"
#include "runtime/queue/queue_registry.h"

namespace cqrt::detail {

/// Reports callbacks that are stuck and closes that are waiting, while they still are. Each is
/// logged when it passes the limit, and again whenever its time has doubled.
///
/// Thread: the housekeeping thread's; `watch` and `add_chore` before that starts, and `set_limit`
/// and `read` from any.
class Watchdog final : private Mail {
 public:
  /// A zero limit turns the reports off.
  Watchdog(Services& services, const QueueRegistry& registry, Duration limit);

  /// Allocates nothing.
  void set_limit(Duration limit) noexcept;

  /// `core` is empty for a worker.
  void watch(const Activity& activity, std::optional<unsigned> core);
  /// Runs `chore` about once a second until the runtime is idle, and so never wakes an idle one. It
  /// may throw std::bad_alloc.
  void add_chore(std::function<void()> chore) { chore_ = std::move(chore); }
  /// Looks regularly, until the runtime is idle.
  void start() noexcept;

  /// Adds the callbacks that are stuck now. `into` must have every core.
  void read(Stats& into) const;

 private:
  enum class Kind { core, worker, events, log };
  struct Thread {
    const Activity* activity;
    Kind kind;
    unsigned core = 0;
    std::uint64_t calls = 0;
    std::optional<Time> busy_since{};
    Duration report_at{};
  };
  struct Stuck {
    unsigned core;
    const Thread* thread;
    std::uint64_t calls;
    std::string queue;
    Time since;
  };

  /// No thread that runs callbacks is awake, and no queue is closing.
  [[nodiscard]] bool runtime_idle() const;
  void deliver() noexcept override;  // The mail that set_limit sends.
  void look() noexcept;
  void look_for_stuck(Time now);
  void look_at(Thread& thread, Time now, std::vector<Stuck>& stuck);
  [[nodiscard]] std::string describe(const Thread& thread, const QueueState* queue, unsigned core,
                                     Duration time) const;
  void look_at_closes(Time now);

  Services& services_;
  const QueueRegistry& registry_;
  Duration limit_;
  // seq_cst, against the exchange in deliver: either that has yet to read, or the mail goes again.
  std::atomic<Duration> next_limit_;
  std::atomic<bool> mailed_ = false;
  bool started_ = false;  // It has not turned its switch off since.
  Timers::Id next_look_{};
  std::function<void()> chore_;
  Time chore_due_{};
  std::vector<Thread> threads_;
  std::unordered_map<std::uint64_t, Duration> close_report_at_;  // By queue id.
  Time last_close_report_{};

  mutable std::mutex stuck_mutex_;
  std::vector<Stuck> stuck_;
};

}  // namespace cqrt::detail

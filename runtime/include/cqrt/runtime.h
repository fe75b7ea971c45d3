#pragma once

#include <cqrt/config.h>
#include <cqrt/core.h>
#include <cqrt/device.h>
#include <cqrt/queue.h>
#include <cqrt/stats.h>
#include <infiniband/verbs.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace cqrt {

namespace detail {
class RuntimeState;
struct Access;
}  // namespace detail

/// The settings that a config file cannot hold. What the callbacks capture must outlive the
/// Runtime.
struct RuntimeOptions {
  /// How many cores to make that have no thread. The host (your program) drives them with
  /// Core::poll. They are in the group "host", and come after the config's cores in `cores()`. If
  /// the config lists no cores, they replace its default core.
  unsigned host_cores = 0;

  /// Runs once on each core's pinned thread before the Runtime's constructor returns. If it throws,
  /// so does the constructor. On a core that the host drives, it runs in the first `poll`.
  std::function<void(const Core&)> on_start{};
  /// Runs after each turn's handlers, posted functions and timers, and before the core sleeps, so
  /// it is the place to ring doorbells. A callback that runs in the core's pool is followed by a
  /// turn too. Return true if you found work, to keep the core awake.
  std::function<bool(const Core&)> on_turn{};
  /// Runs once on each core that started, after its last other callback.
  std::function<void(const Core&)> on_exit{};

  /// Gets the log lines in place of standard error, one at a time, on the runtime's log thread. If
  /// it falls 1,024 lines behind, the oldest are dropped and counted.
  std::function<void(LogLevel, std::string_view)> on_log{};

  /// Gets every slow call, in place of a log line. It runs on the thread that made the call, as the
  /// last part of that call and under its rules, so it may run on several threads at once.
  std::function<void(const SlowCall&)> on_slow{};
};

/// Owns the threads, completion channels and CQs, and calls the host's handlers.
///
/// Thread: every call works from any thread, handlers included, and throws Error on failure.
/// Lifetime: the destructor closes every queue, waits for each `on_closed` and joins the threads.
/// While it waits, it polls the cores that the host drives. Do not destroy the Runtime on one of
/// its own threads: the destructor would wait for itself, so it aborts the process.
class Runtime {
 public:
  /// Starts and pins the threads.
  explicit Runtime(const Config& config = {}, RuntimeOptions options = {});
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  /// Opens a new context on the device of that name, or a software device for "soft". The name may
  /// add a port, as in "mlx5_0:1", or be that of a network interface. With no name, it opens the
  /// config's `device`. If the config names none, it prefers an RDMA device with an active port. It
  /// never falls back to "soft".
  [[nodiscard]] Device open(const std::string& name = {}, DeviceOptions options = {});

  /// Borrows a context, which must outlive the Device and its queues. If an `on_closed` gave an
  /// error, a CQ still exists, so the context must outlive the Runtime too. Attaching a context
  /// that is still attached returns the same Device with its first options. That call throws if it
  /// sets `on_event` or `create_cq`, or sets `read_events` when the first did not.
  [[nodiscard]] Device attach(ibv_context* context, DeviceOptions options = {});

  /// Creates the CQ on the calling thread, and never waits for a core.
  [[nodiscard]] Queue create_queue(const Device& device, QueueOptions options);

  [[nodiscard]] std::span<const Core> cores() const noexcept;

  /// Takes a snapshot of the statistics, without waking or waiting for any core.
  [[nodiscard]] Stats stats() const;

  /// Takes `wait`, `max_spin`, `budget`, `ack_batch`, `moderation`, `log_level`, `stall_limit` and
  /// `slow_limit` from `config`, for open queues too. A queue that has a budget of its own keeps
  /// it. The call waits for no core, and each thread follows when its present callback has
  /// returned. If `config` is faulty, or differs from the first one in any other key, this changes
  /// nothing and throws an Error that names the keys.
  void reconfigure(const Config& config);

 private:
  friend struct detail::Access;

  std::unique_ptr<detail::RuntimeState> state_;
};

}  // namespace cqrt

#pragma once

// Snapshots of what the runtime is doing. They are plain values. Counts and times are totals since
// the queue or the runtime was created; each is exact, but they are not read at one instant.

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace cqrt {

/// Taken from a sample of each queue's batches.
struct Histogram {
  /// Bucket i counts values up to 2^i that fit no earlier bucket. The last has no upper bound.
  std::vector<std::uint64_t> buckets{};
  std::uint64_t sum = 0;
};

/// Who has a queue: its core, or the threads that it is lent to or has moved to.
enum class Holder {
  core,    ///< A core's own thread.
  pool,    ///< A core's workers.
  waiter,  ///< The threads that call `wait` on a direct wait object.
};

struct QueueStats {
  std::uint64_t id = 0;  ///< Unique in its runtime, which names need not be.
  std::string name{};
  unsigned core = 0;
  std::uint64_t completions = 0;                    ///< Polled, not counting cqrt's own markers.
  std::map<ibv_wc_status, std::uint64_t> errors{};  ///< Those of them that failed.
  std::uint64_t events = 0;                         ///< Read from the completion channel.
  std::uint64_t ack_calls = 0;                      ///< Calls of ibv_ack_cq_events.
  std::uint64_t budget_exhaustions = 0;             ///< Turns that used the whole budget.
  std::uint64_t stalls = 0;  ///< Times that polling paused for a slow consumer or held leases.
  bool stalled = false;      ///< It is paused now.
  unsigned ring_fill = 0;    ///< Batches that are polled and not yet handled.
  unsigned ring_size = 0;    ///< The limit of `ring_fill`; zero if nothing is handed over.
  std::chrono::nanoseconds handoff_delay{};  ///< From poll to handler: a moving average.
  std::chrono::nanoseconds handler_time{};   ///< Time to handle one batch: a moving average.
  Holder holder = Holder::core;
  unsigned holder_core = 0;  ///< The core that has its callbacks run: `core`, unless it has moved.
  std::uint64_t loans = 0;   ///< Times that it was lent to a pool or to waiters.
  std::uint64_t moves = 0;   ///< Times that a movable queue went to another core, or came home.
  /// From completion to poll, by the adapter's clock: a moving average. Zero without timestamps.
  std::chrono::nanoseconds cq_wait{};
};

/// A callback that has held its thread for longer than the config's `stall_limit`, and still does.
struct StuckCallback {
  std::string queue{};              ///< Empty for a core's post, timer, watch or hook.
  std::chrono::nanoseconds time{};  ///< It has been running for at least this long.
};

struct CoreStats {
  unsigned index = 0;
  std::optional<unsigned> cpu{};  ///< Empty if the host drives the core.
  std::string group{};
  std::chrono::nanoseconds working{};
  std::chrono::nanoseconds spinning{};
  std::chrono::nanoseconds asleep{};
  std::uint64_t completions = 0;  ///< Of all its queues, closed ones included.
  std::uint64_t wakeups = 0;
  std::uint64_t empty_wakeups = 0;  ///< Wakeups that found nothing to do.
  unsigned queues = 0;
  unsigned hot_queues = 0;                 ///< Queues that the core polls on every turn.
  std::chrono::nanoseconds spin_window{};  ///< `max()` for a core that never sleeps.
  Histogram batch_size{};
  Histogram handoff_delay_ns{};  ///< Pooled and movable queues only.
  Histogram handler_time_ns{};
  std::vector<StuckCallback> stuck{};  ///< On the core's thread, or for its queues in a pool.
  Histogram cq_wait_ns{};              ///< Queues with timestamps only.
};

struct Stats {
  std::vector<CoreStats> cores{};
  std::vector<QueueStats> queues{};     ///< Those that have not finished closing, oldest first.
  std::uint64_t dropped_log_lines = 0;  ///< They came faster than the log's sink took them.
  // For how long a call that belongs to no core has been stuck, or zero if it is not.
  std::chrono::nanoseconds on_event_stuck{};
  std::chrono::nanoseconds log_stuck{};  ///< `on_log`, or a write to standard error.
};

}  // namespace cqrt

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

/// "Sends" are the requests of an endpoint's send queue, reads and writes included.
struct EndpointStats {
  std::uint64_t sends = 0;       ///< Given to the device so far.
  std::uint64_t post_calls = 0;  ///< The calls of ibv_post_send that this took.
  std::uint64_t waits = 0;     ///< Times that the send queue was full, so that sends began to wait.
  std::uint64_t messages = 0;  ///< Given to `on_message` so far.
  unsigned outstanding = 0;    ///< Sends that the device has now.
  unsigned waiting = 0;        ///< Sends that wait for room now.
  unsigned messages_held = 0;  ///< Messages that have not been dropped yet.
};

struct ListedEndpoint {
  std::string name{};
  std::uint32_t qp_num = 0;
  EndpointStats stats{};
};

struct SharedReceivesStats {
  unsigned buffers = 0;
  unsigned posted = 0;  ///< In the SRQ, or filled and not yet handled.
  unsigned held = 0;    ///< By Messages. The buffers that are neither posted nor held are spare.
  std::uint64_t messages = 0;
  std::uint64_t refills = 0;    ///< Calls of ibv_post_srq_recv.
  std::uint64_t shortages = 0;  ///< Times that the SRQ has run low: below an eighth of its size.
  /// The fewest receives that it has been known to hold. Between refills, the device tells only
  /// when it passes the eighth, so the SRQ may then have been emptier still.
  unsigned low_water = 0;
  bool running_low = false;  ///< A shortage has begun, and it is not yet half full again.
};

struct ListedReceives {
  std::uint64_t id = 0;  ///< Unique among its runtime's SharedReceives.
  std::string name{};
  SharedReceivesStats stats{};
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
  std::uint64_t slow_calls = 0;
  unsigned endpoints = 0;  ///< Zero unless it is one of the queues of a SharedQueues.
  /// Up to eight of them: those with the most sends outstanding or waiting and messages held.
  std::vector<ListedEndpoint> busiest_endpoints{};
};

/// A call of a handler or another callback that waited and ran for longer than the config's
/// `slow_limit` in all.
struct SlowCall {
  std::uint64_t queue_id = 0;  ///< Zero for a core's post, timer, watch or hook.
  std::string queue{};         ///< The queue's name.
  std::string thread{};        ///< The name of the thread that ran it, such as "cqrt-pool0.1".
  /// For how long its queue stood in line for that thread, behind other queues. It is zero unless
  /// the queue is pooled or movable, and does not count the queue's own earlier calls. The entries
  /// of a lent queue may have arrived during that time, and so have waited less.
  std::chrono::nanoseconds waited{};
  std::chrono::nanoseconds ran{};
  std::chrono::system_clock::time_point ended{};
};

/// A callback that has held its thread for longer than the config's `stall_limit`, and still does.
struct StuckCallback {
  std::string queue{};              ///< Empty for a core's post, timer, watch or hook.
  std::chrono::nanoseconds time{};  ///< It has been running for at least this long.
};

struct WorkerStats {
  unsigned cpu = 0;
  std::chrono::nanoseconds working{};  ///< This includes time for which a callback blocks.
  std::chrono::nanoseconds spinning{};
  std::chrono::nanoseconds asleep{};
  /// What the kernel has given it. Time awake beyond this was spent blocked, or waiting for a CPU.
  std::chrono::nanoseconds cpu_time{};
  std::uint64_t queue_id = 0;  ///< The queue whose callback it is running now, or zero.
  std::string queue{};         ///< That queue's name.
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
  /// The first of the cores that share its workers, which all list them. Otherwise it is `index`.
  unsigned pool = 0;
  std::vector<WorkerStats> workers{};  ///< Item M is the thread "cqrt-poolN.M", where N is `pool`.
};

struct Stats {
  std::vector<CoreStats> cores{};
  std::vector<QueueStats> queues{};     ///< Those that have not finished closing, oldest first.
  std::uint64_t dropped_log_lines = 0;  ///< They came faster than the log's sink took them.
  // For how long a call that belongs to no core has been stuck, or zero if it is not.
  std::chrono::nanoseconds on_event_stuck{};
  std::chrono::nanoseconds log_stuck{};   ///< `on_log`, or a write to standard error.
  std::chrono::nanoseconds slow_limit{};  ///< The one in force, or zero if it is off.
  std::uint64_t slow_calls = 0;           ///< Those of closed queues and of cores included.
  /// Newest first: the last eight that ran beyond the limit, and the last eight that waited too.
  std::vector<SlowCall> latest_slow_calls{};
  std::vector<ListedReceives> shared_receives{};  ///< Oldest first.
};

}  // namespace cqrt

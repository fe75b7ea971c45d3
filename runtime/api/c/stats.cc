// The calls that read statistics.

#include <algorithm>
#include <span>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/handles.h"

using namespace cqrt;
using namespace cqrt::detail::c;

struct cqrt_stats {  // NOLINT(readability-identifier-naming): the C header names it.
  Stats stats;
};

namespace {

static_assert(CQRT_HOLDER_CORE == static_cast<int>(Holder::core) &&
              CQRT_HOLDER_POOL == static_cast<int>(Holder::pool) &&
              CQRT_HOLDER_WAITER == static_cast<int>(Holder::waiter));

int write_queue(const QueueStats& from, const std::string& lasting_name, cqrt_queue_stats* out) {
  cqrt_queue_stats stats{.struct_size = 0,
                         .id = from.id,
                         .name = lasting_name.c_str(),
                         .completions = from.completions,
                         .errors = {},
                         .events = from.events,
                         .ack_calls = from.ack_calls,
                         .budget_exhaustions = from.budget_exhaustions,
                         .stalls = from.stalls,
                         .stalled = from.stalled ? 1U : 0U,
                         .core = from.core,
                         .ring_fill = from.ring_fill,
                         .ring_size = from.ring_size,
                         .handoff_delay_ns = from.handoff_delay.count(),
                         .handler_time_ns = from.handler_time.count(),
                         .holder = static_cast<std::uint32_t>(from.holder),
                         .holder_core = from.holder_core,
                         .loans = from.loans,
                         .moves = from.moves,
                         .cq_wait_ns = from.cq_wait.count()};
  for (const auto& [status, count] : from.errors) {
    stats.errors[std::min<unsigned>(status, CQRT_STATUS_SLOTS - 1)] += count;
  }
  return write_struct(stats, out, "out");
}

cqrt_histogram histogram_of(const Histogram& from) {
  return {from.buckets.data(), from.buckets.size(), from.sum};
}

const CoreStats& core_at(const cqrt_stats* stats, std::size_t index, const char* name) {
  const auto& cores = required(stats, "stats")->stats.cores;
  return cores[index_below(index, cores.size(), name)];
}

}  // namespace

int cqrt_queue_get_stats(const cqrt_queue* queue, cqrt_queue_stats* out) {
  return guarded(__func__, [&] {
    const QueueRef& ref = required(queue, "queue")->ref;
    return write_queue(ref.stats(), ref.name(), out);
  });
}

int cqrt_stats_create(const cqrt_runtime* runtime, cqrt_stats** stats) {
  return make_handle(__func__, stats, "stats",
                     [&] { return new cqrt_stats{required(runtime, "runtime")->runtime.stats()}; });
}

void cqrt_stats_destroy(cqrt_stats* stats) { delete stats; }

size_t cqrt_stats_core_count(const cqrt_stats* stats) {
  return stats != nullptr ? stats->stats.cores.size() : 0;
}

size_t cqrt_stats_queue_count(const cqrt_stats* stats) {
  return stats != nullptr ? stats->stats.queues.size() : 0;
}

int cqrt_stats_get_runtime(const cqrt_stats* stats, cqrt_runtime_stats* out) {
  return guarded(__func__, [&] {
    const Stats& from = required(stats, "stats")->stats;
    return write_struct({.struct_size = 0,
                         .dropped_log_lines = from.dropped_log_lines,
                         .on_event_stuck_ns = from.on_event_stuck.count(),
                         .log_stuck_ns = from.log_stuck.count()},
                        out, "out");
  });
}

int cqrt_stats_get_core(const cqrt_stats* stats, size_t index, cqrt_core_stats* out) {
  return guarded(__func__, [&] {
    const CoreStats& from = core_at(stats, index, "index");
    return write_struct({.struct_size = 0,
                         .index = from.index,
                         .cpu = from.cpu ? static_cast<int>(*from.cpu) : -1,
                         .group = from.group.c_str(),
                         .working_ns = from.working.count(),
                         .spinning_ns = from.spinning.count(),
                         .asleep_ns = from.asleep.count(),
                         .completions = from.completions,
                         .wakeups = from.wakeups,
                         .empty_wakeups = from.empty_wakeups,
                         .queues = from.queues,
                         .hot_queues = from.hot_queues,
                         .spin_window_ns = from.spin_window.count(),
                         .batch_size = histogram_of(from.batch_size),
                         .handoff_delay_ns = histogram_of(from.handoff_delay_ns),
                         .handler_time_ns = histogram_of(from.handler_time_ns),
                         .stuck_count = from.stuck.size(),
                         .cq_wait_ns = histogram_of(from.cq_wait_ns)},
                        out, "out");
  });
}

int cqrt_stats_get_queue(const cqrt_stats* stats, size_t index, cqrt_queue_stats* out) {
  return guarded(__func__, [&] {
    const auto& queues = required(stats, "stats")->stats.queues;
    const QueueStats& from = queues[index_below(index, queues.size(), "index")];
    return write_queue(from, from.name, out);
  });
}

int cqrt_stats_get_stuck(const cqrt_stats* stats, size_t core, size_t index,
                         cqrt_stuck_callback* out) {
  return guarded(__func__, [&] {
    const auto& stuck = core_at(stats, core, "core").stuck;
    const StuckCallback& from = stuck[index_below(index, stuck.size(), "index")];
    return write_struct(
        {.struct_size = 0, .queue = from.queue.c_str(), .time_ns = from.time.count()}, out, "out");
  });
}

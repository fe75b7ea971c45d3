// The calls that read statistics.

#include <algorithm>
#include <span>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/connection_handles.h"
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
                         .cq_wait_ns = from.cq_wait.count(),
                         .slow_calls = from.slow_calls,
                         .endpoints = from.endpoints,
                         .busiest_endpoint_count = from.busiest_endpoints.size()};
  for (const auto& [status, count] : from.errors) {
    stats.errors[std::min<unsigned>(status, CQRT_STATUS_SLOTS - 1)] += count;
  }
  return write_struct(stats, out, "out");
}

int write_endpoint(const EndpointStats& from, const char* name, std::uint32_t qp_num,
                   cqrt_endpoint_stats* out) {
  return write_struct({.struct_size = 0,
                       .sends = from.sends,
                       .post_calls = from.post_calls,
                       .waits = from.waits,
                       .messages = from.messages,
                       .outstanding = from.outstanding,
                       .waiting = from.waiting,
                       .messages_held = from.messages_held,
                       .name = name,
                       .qp_num = qp_num},
                      out, "out");
}

int write_receives(const SharedReceivesStats& from, const char* name, std::uint64_t id,
                   cqrt_shared_receives_stats* out) {
  return write_struct({.struct_size = 0,
                       .buffers = from.buffers,
                       .posted = from.posted,
                       .held = from.held,
                       .messages = from.messages,
                       .refills = from.refills,
                       .shortages = from.shortages,
                       .low_water = from.low_water,
                       .running_low = from.running_low ? 1U : 0U,
                       .name = name,
                       .id = id},
                      out, "out");
}

template <typename Item>
const Item& item_at(const std::vector<Item>& list, std::size_t index, const char* name = "index") {
  return list[index_below(index, list.size(), name)];
}

cqrt_histogram histogram_of(const Histogram& from) {
  return {from.buckets.data(), from.buckets.size(), from.sum};
}

const CoreStats& core_at(const cqrt_stats* stats, std::size_t index, const char* name) {
  return item_at(required(stats, "stats")->stats.cores, index, name);
}

}  // namespace

int cqrt_queue_get_stats(const cqrt_queue* queue, cqrt_queue_stats* out) {
  return guarded(__func__, [&] {
    const QueueRef& ref = required(queue, "queue")->ref;
    return write_queue(ref.stats(), ref.name(), out);
  });
}

int cqrt_endpoint_get_stats(const cqrt_endpoint* endpoint, cqrt_endpoint_stats* out) {
  return guarded(__func__, [&] {
    return write_endpoint(required(endpoint, "endpoint")->endpoint.stats(), "", 0, out);
  });
}

int cqrt_shared_receives_get_stats(const cqrt_shared_receives* receives,
                                   cqrt_shared_receives_stats* out) {
  return guarded(__func__, [&] {
    return write_receives(required(receives, "receives")->receives.stats(), "", 0, out);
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
                         .log_stuck_ns = from.log_stuck.count(),
                         .slow_limit_ns = from.slow_limit.count(),
                         .slow_calls = from.slow_calls,
                         .latest_slow_call_count = from.latest_slow_calls.size(),
                         .shared_receives_count = from.shared_receives.size()},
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
                         .cq_wait_ns = histogram_of(from.cq_wait_ns),
                         .pool = from.pool,
                         .worker_count = from.workers.size()},
                        out, "out");
  });
}

int cqrt_stats_get_queue(const cqrt_stats* stats, size_t index, cqrt_queue_stats* out) {
  return guarded(__func__, [&] {
    const QueueStats& from = item_at(required(stats, "stats")->stats.queues, index);
    return write_queue(from, from.name, out);
  });
}

int cqrt_stats_get_stuck(const cqrt_stats* stats, size_t core, size_t index,
                         cqrt_stuck_callback* out) {
  return guarded(__func__, [&] {
    const StuckCallback& from = item_at(core_at(stats, core, "core").stuck, index);
    return write_struct(
        {.struct_size = 0, .queue = from.queue.c_str(), .time_ns = from.time.count()}, out, "out");
  });
}

int cqrt_stats_get_worker(const cqrt_stats* stats, size_t core, size_t index,
                          cqrt_worker_stats* out) {
  return guarded(__func__, [&] {
    const WorkerStats& from = item_at(core_at(stats, core, "core").workers, index);
    return write_struct({.struct_size = 0,
                         .cpu = from.cpu,
                         .working_ns = from.working.count(),
                         .spinning_ns = from.spinning.count(),
                         .asleep_ns = from.asleep.count(),
                         .cpu_time_ns = from.cpu_time.count(),
                         .queue_id = from.queue_id,
                         .queue = from.queue.c_str()},
                        out, "out");
  });
}

int cqrt_stats_get_endpoint(const cqrt_stats* stats, size_t queue, size_t index,
                            cqrt_endpoint_stats* out) {
  return guarded(__func__, [&] {
    const QueueStats& home = item_at(required(stats, "stats")->stats.queues, queue, "queue");
    const ListedEndpoint& from = item_at(home.busiest_endpoints, index);
    return write_endpoint(from.stats, from.name.c_str(), from.qp_num, out);
  });
}

int cqrt_stats_get_slow_call(const cqrt_stats* stats, size_t index, cqrt_slow_call* out) {
  return guarded(__func__, [&] {
    return write_struct(to_c(item_at(required(stats, "stats")->stats.latest_slow_calls, index)),
                        out, "out");
  });
}

int cqrt_stats_get_shared_receives(const cqrt_stats* stats, size_t index,
                                   cqrt_shared_receives_stats* out) {
  return guarded(__func__, [&] {
    const ListedReceives& from = item_at(required(stats, "stats")->stats.shared_receives, index);
    return write_receives(from.stats, from.name.c_str(), from.id, out);
  });
}

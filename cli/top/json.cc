#include "cli/top/json.h"

#include <infiniband/verbs.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ostream>

namespace cqrt::top {
namespace {

using Json = nlohmann::ordered_json;

std::string print(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

double rounded(double value) { return std::round(value * 100) / 100; }

Json as_json(const Histogram& histogram) {
  Json json;
  json["buckets"] = histogram.buckets;
  json["sum"] = histogram.sum;
  return json;
}

/// Of a core or a worker.
void add_times(Json& json, TimeShares shares, const auto& totals) {
  json["working_percent"] = rounded(shares.working * 100);
  json["spinning_percent"] = rounded(shares.spinning * 100);
  json["asleep_percent"] = rounded(shares.asleep * 100);
  json["working_ns"] = totals.working.count();
  json["spinning_ns"] = totals.spinning.count();
  json["asleep_ns"] = totals.asleep.count();
}

/// Both are null if there is no queue.
void add_queue(Json& json, std::uint64_t id, const std::string& name) {
  json["queue"] = id == 0 ? Json() : Json(name);
  json["queue_id"] = id == 0 ? Json() : Json(id);
}

Json as_json(const WorkerRow& row) {
  const WorkerStats& worker = *row.stats;
  Json json;
  json["index"] = row.index;
  json["cpu"] = worker.cpu;
  add_times(json, row.time, worker);
  json["on_cpu_percent"] = rounded(row.on_cpu * 100);
  json["cpu_time_ns"] = worker.cpu_time.count();
  add_queue(json, worker.queue_id, worker.queue);
  return json;
}

Json as_json(const EndpointRow& row) {
  const auto& [name, qp_num, stats] = *row.endpoint;
  Json json;
  json["name"] = name;
  json["qp_num"] = qp_num;
  json["outstanding"] = stats.outstanding;
  json["waiting"] = stats.waiting;
  json["messages_held"] = stats.messages_held;
  json["sends"] = stats.sends;
  json["messages"] = stats.messages;
  json["no_progress"] = row.no_progress;
  return json;
}

Json as_json(const ListedReceives& receives) {
  const auto& [id, name, stats] = receives;
  Json json;
  json["id"] = id;
  json["name"] = name;
  json["buffers"] = stats.buffers;
  json["posted"] = stats.posted;
  json["held"] = stats.held;
  json["low_water"] = stats.low_water;
  json["running_low"] = stats.running_low;
  json["shortages"] = stats.shortages;
  json["messages"] = stats.messages;
  return json;
}

Json as_json(const SlowCall& call) {
  Json json;
  add_queue(json, call.queue_id, call.queue);
  json["thread"] = call.thread;
  json["waited_ns"] = call.waited.count();
  json["ran_ns"] = call.ran.count();
  json["ended_unix_ns"] = Duration(call.ended.time_since_epoch()).count();
  return json;
}

template <typename Item>
Json as_json(const std::vector<Item>& items) {
  Json json = Json::array();
  for (const Item& item : items) json.push_back(as_json(item));
  return json;
}

Json as_json(const CoreRow& row) {
  const CoreStats& core = *row.stats;
  Json json;
  json["index"] = core.index;
  json["cpu"] = core.cpu ? Json(*core.cpu) : Json();
  json["group"] = core.group;
  json["stalled"] = !core.stuck.empty();
  json["stuck"] = Json::array();
  for (const StuckCallback& stuck : core.stuck) {
    Json& added = json["stuck"].emplace_back();
    added["queue"] = stuck.queue.empty() ? Json() : Json(stuck.queue);
    added["time_ns"] = stuck.time.count();
  }
  add_times(json, row.time, core);
  json["completions_per_second"] = rounded(row.completion_rate);
  json["wakeups_per_second"] = rounded(row.wakeup_rate);
  json["completions"] = core.completions;
  json["wakeups"] = core.wakeups;
  json["empty_wakeups"] = core.empty_wakeups;
  json["queues"] = core.queues;
  json["hot_queues"] = core.hot_queues;
  json["pool_queues"] = row.pool_queues;
  json["waiter_queues"] = row.waiter_queues;
  json["spin_window_ns"] =
      core.spin_window == Duration::max() ? Json() : Json(core.spin_window.count());
  json["batch_size"] = as_json(core.batch_size);
  json["handoff_delay_ns"] = as_json(core.handoff_delay_ns);
  json["handler_time_ns"] = as_json(core.handler_time_ns);
  json["cq_wait_ns"] = as_json(core.cq_wait_ns);
  json["pool"] = core.pool;
  json["workers"] = as_json(row.workers);
  return json;
}

Json as_json(const QueueRow& row) {
  const QueueStats& queue = *row.stats;
  Json json;
  json["id"] = queue.id;
  json["name"] = queue.name;
  json["core"] = queue.core;
  json["completions_per_second"] = rounded(row.completion_rate);
  json["completions"] = queue.completions;
  json["errors"] = Json::array();
  for (const auto& [status, count] : queue.errors) {
    Json& added = json["errors"].emplace_back();
    added["status"] = static_cast<unsigned>(status);
    added["text"] = ibv_wc_status_str(status);
    added["count"] = count;
  }
  json["events"] = queue.events;
  json["ack_calls"] = queue.ack_calls;
  json["budget_exhaustions"] = queue.budget_exhaustions;
  json["stalls"] = queue.stalls;
  json["stalled"] = queue.stalled;
  json["waiting"] = row.waiting;
  json["ring_fill"] = queue.ring_fill;
  json["ring_size"] = queue.ring_size;
  json["handoff_delay_ns"] = queue.handoff_delay.count();
  json["handler_time_ns"] = queue.handler_time.count();
  json["holder"] = holder_name(queue.holder);
  json["holder_core"] = queue.holder_core;
  json["loans"] = queue.loans;
  json["moves"] = queue.moves;
  json["cq_wait_ns"] = queue.cq_wait.count();
  json["slow_calls"] = queue.slow_calls;
  json["endpoints"] = queue.endpoints;
  json["busiest_endpoints"] = as_json(row.endpoints);
  return json;
}

}  // namespace

// Row by row, one to a line: a tree of 100,000 queues would take hundreds of megabytes.
void write_json(std::ostream& out, const Report& report, Order order, std::size_t limit) {
  const Snapshot& snapshot = *report.snapshot;
  out << "{\n  \"pid\": " << snapshot.pid << ",\n  \"program\": " << print(snapshot.program)
      << ",\n  \"uptime_ns\": " << snapshot.uptime.count()
      << ",\n  \"interval_ns\": " << report.interval.count()
      << ",\n  \"dropped_log_lines\": " << snapshot.stats.dropped_log_lines
      << ",\n  \"log_stuck_ns\": " << snapshot.stats.log_stuck.count()
      << ",\n  \"on_event_stuck_ns\": " << snapshot.stats.on_event_stuck.count()
      << ",\n  \"slow_limit_ns\": " << snapshot.stats.slow_limit.count()
      << ",\n  \"slow_calls\": " << snapshot.stats.slow_calls
      << ",\n  \"latest_slow_calls\": " << print(as_json(snapshot.stats.latest_slow_calls))
      << ",\n  \"shared_receives\": " << print(as_json(snapshot.stats.shared_receives))
      << ",\n  \"queue_count\": " << report.queues.size() << ",\n  \"cores\": [";
  const char* separator = "\n    ";
  for (const CoreRow& row : report.cores) {
    out << std::exchange(separator, ",\n    ") << print(as_json(row));
  }
  out << "\n  ],\n  \"queues\": [";
  separator = "\n    ";
  for (const QueueRow* const row : first_queues(report, order, limit)) {
    out << std::exchange(separator, ",\n    ") << print(as_json(*row));
  }
  out << "\n  ]\n}\n";
}

}  // namespace cqrt::top

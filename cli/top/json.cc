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
  json["working_percent"] = rounded(row.working * 100);
  json["spinning_percent"] = rounded(row.spinning * 100);
  json["asleep_percent"] = rounded(row.asleep * 100);
  json["completions_per_second"] = rounded(row.completion_rate);
  json["wakeups_per_second"] = rounded(row.wakeup_rate);
  json["working_ns"] = core.working.count();
  json["spinning_ns"] = core.spinning.count();
  json["asleep_ns"] = core.asleep.count();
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

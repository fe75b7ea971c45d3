#include "cli/top/report.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace cqrt::top {
namespace {

bool same_runtime(const Snapshot& first, const Snapshot& second) {
  return first.pid == second.pid && first.started == second.started;
}

double seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

double rate(std::uint64_t before, std::uint64_t after, Duration interval) {
  if (after <= before || interval <= Duration::zero()) return 0;
  return static_cast<double>(after - before) / seconds(interval);
}

template <typename ThreadStats>
TimeShares shares_between(const ThreadStats& before, const ThreadStats& after) {
  // A thread books a change of phase a little late, so a total can step back.
  const auto spent = [&](Duration ThreadStats::*phase) {
    return std::max(seconds(after.*phase - before.*phase), 0.0);
  };
  const double working = spent(&ThreadStats::working);
  const double spinning = spent(&ThreadStats::spinning);
  const double asleep = spent(&ThreadStats::asleep);
  const double total = working + spinning + asleep;
  return total > 0 ? TimeShares{working / total, spinning / total, asleep / total} : TimeShares{};
}

CoreRow compare_core(const CoreStats& before, const CoreStats& after, Duration interval) {
  CoreRow row{.stats = &after,
              .time = shares_between(before, after),
              .completion_rate = rate(before.completions, after.completions, interval),
              .wakeup_rate = rate(before.wakeups, after.wakeups, interval)};
  const WorkerStats new_worker;
  for (unsigned index = 0; index < after.workers.size(); ++index) {
    const WorkerStats& worker = after.workers[index];
    const WorkerStats& old = index < before.workers.size() ? before.workers[index] : new_worker;
    const double cpu_ns_per_second = rate(old.cpu_time.count(), worker.cpu_time.count(), interval);
    row.workers.push_back({.stats = &worker,
                           .pool = after.pool,
                           .index = index,
                           .time = shares_between(old, worker),
                           .on_cpu = std::min(cpu_ns_per_second / 1e9, 1.0)});
  }
  return row;
}

EndpointRow compare_endpoint(const QueueStats& before, const ListedEndpoint& after) {
  const auto completed = [](const EndpointStats& stats) { return stats.sends - stats.outstanding; };
  const auto old =
      std::ranges::find(before.busiest_endpoints, after.qp_num, &ListedEndpoint::qp_num);
  return {.endpoint = &after,
          .no_progress = old != before.busiest_endpoints.end() && old->stats.outstanding != 0 &&
                         completed(old->stats) == completed(after.stats)};
}

/// Of two queues, the one with the higher rank comes first.
std::pair<bool, double> rank(const QueueRow& row, Order order) {
  const QueueStats& queue = *row.stats;
  switch (order) {
    case Order::delay:
      return {row.active(), seconds(row.waiting ? Duration::max() : queue.handoff_delay)};
    case Order::handler:
      return {row.active(), seconds(queue.handler_time)};
    case Order::backlog:
      return {queue.stalled, queue.ring_fill};
    case Order::pauses:
      return {queue.stalled, static_cast<double>(queue.stalls)};
    case Order::errors:
      return {false, static_cast<double>(row.errors)};
    case Order::core:
      return {false, -static_cast<double>(queue.core)};
    case Order::moves:
      return {false, static_cast<double>(queue.moves)};
    default:
      return {};
  }
}

void count_loan(const QueueStats& queue, std::vector<CoreRow>& cores) {
  if (queue.holder_core >= cores.size()) return;
  if (queue.holder == Holder::pool) ++cores[queue.holder_core].pool_queues;
  if (queue.holder == Holder::waiter) ++cores[queue.holder_core].waiter_queues;
}

}  // namespace

std::string_view holder_name(Holder holder) {
  switch (holder) {
    case Holder::core:
      return "core";
    case Holder::pool:
      return "pool";
    case Holder::waiter:
      return "waiter";
  }
  return "other";
}

std::string name_or_id(const std::string& name, std::uint64_t id) {
  return name.empty() ? '#' + std::to_string(id) : name;
}

bool same_moment(const Snapshot& first, const Snapshot& second) {
  return same_runtime(first, second) && second.uptime <= first.uptime;
}

Report compare(const Snapshot* before, Snapshot after) {
  const Snapshot start;
  if (before == nullptr || !same_runtime(*before, after)) before = &start;
  Report report{.snapshot = std::make_shared<const Snapshot>(std::move(after))};
  report.interval = report.snapshot->uptime - before->uptime;

  const CoreStats new_core;
  const std::vector<CoreStats>& old_cores = before->stats.cores;
  for (const CoreStats& core : report.snapshot->stats.cores) {
    const CoreStats& old = core.index < old_cores.size() ? old_cores[core.index] : new_core;
    report.cores.push_back(compare_core(old, core, report.interval));
  }

  // Both lists are in the order of their ids.
  const QueueStats new_queue;
  auto old = before->stats.queues.begin();
  const auto end = before->stats.queues.end();
  for (const QueueStats& queue : report.snapshot->stats.queues) {
    while (old != end && old->id < queue.id) ++old;
    const QueueStats& earlier = old != end && old->id == queue.id ? *old : new_queue;
    QueueRow row{.stats = &queue,
                 .completion_rate = rate(earlier.completions, queue.completions, report.interval),
                 .waiting = queue.ring_fill != 0 && queue.ring_fill == earlier.ring_fill &&
                            queue.completions == earlier.completions};
    for (const auto& entry : queue.errors) row.errors += entry.second;
    for (const ListedEndpoint& endpoint : queue.busiest_endpoints) {
      row.endpoints.push_back(compare_endpoint(earlier, endpoint));
    }
    report.queues.push_back(std::move(row));
    count_loan(queue, report.cores);
  }
  return report;
}

std::vector<const QueueRow*> first_queues(const Report& report, Order order, std::size_t limit) {
  const auto comes_first = [order](const QueueRow* left, const QueueRow* right) {
    if (order == Order::name && left->stats->name != right->stats->name) {
      return left->stats->name < right->stats->name;
    }
    return std::tuple(rank(*left, order), left->completion_rate, right->stats->id) >
           std::tuple(rank(*right, order), right->completion_rate, left->stats->id);
  };
  std::vector<const QueueRow*> rows;
  rows.reserve(report.queues.size());
  for (const QueueRow& row : report.queues) rows.push_back(&row);
  const auto last = rows.begin() + static_cast<std::ptrdiff_t>(std::min(limit, rows.size()));
  std::partial_sort(rows.begin(), last, rows.end(), comes_first);
  rows.erase(last, rows.end());
  return rows;
}

}  // namespace cqrt::top

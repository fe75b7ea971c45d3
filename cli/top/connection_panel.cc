#include "cli/top/connection_panel.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <tuple>

#include "cli/top/figures.h"
#include "cli/top/table.h"

namespace cqrt::top {
namespace {

Lines draw_receives(const Stats& stats, const View& view, std::size_t height) {
  std::vector<ListedReceives> all = stats.shared_receives;
  std::ranges::stable_sort(all, {}, [](const ListedReceives& each) {
    return std::pair(!each.stats.running_low,
                     static_cast<double>(each.stats.posted) / std::max(each.stats.buffers, 1U));
  });
  all.resize(std::min(all.size(), height));
  Lines lines;
  for (const auto& [id, name, srq] : all) {
    Line line(view.width, view.look);
    line.add(
        "SRQ " + shortened(harmless(name_or_id(name, id), view.look), view.width / 5, view.look),
        Style::bold);
    if (srq.running_low) line.add(" ").add(" LOW ", Style::alarm);
    line.add(fmt::format("  {}/{} posted  {} held  low water {}  ", srq.posted, srq.buffers,
                         srq.held, srq.low_water));
    line.add("shortages " + short_count(static_cast<double>(srq.shortages)),
             srq.shortages == 0 ? Style::plain : Style::warning);
    lines.push_back(line);
  }
  return lines;
}

struct Placed {
  const EndpointRow* row;
  const QueueStats* queue;
};

Lines draw_endpoints(const Report& report, const View& view, std::size_t height) {
  std::vector<Placed> all;
  std::uint64_t count = 0;
  for (const QueueRow& queue : report.queues) {
    count += queue.stats->endpoints;
    for (const EndpointRow& row : queue.endpoints) all.push_back({&row, queue.stats});
  }
  if (all.empty() || height < 2) return {};
  std::ranges::stable_sort(all, std::greater(), [](const Placed& each) {
    const EndpointStats& stats = each.row->endpoint->stats;
    return std::tuple(each.row->no_progress,
                      std::uint64_t{stats.outstanding} + stats.waiting + stats.messages_held,
                      stats.sends + stats.messages);
  });
  all.resize(std::min(all.size(), height - 1));

  const Table table({{fmt::format("ENDPOINTS: {}", count), 16, 0, true, 60},
                     {"QUEUE", 12, 3, true},
                     {"OUTSTANDING", 11},
                     {"WAITING", 7, 2},
                     {"HELD", 5, 2},
                     {"STATE", 11, 1, true}},
                    view.width, view.look);
  Lines lines = {table.heading()};
  for (const auto& [row, queue] : all) {
    const auto& [name, qp_num, stats] = *row->endpoint;
    Line line = table.new_line();
    table.add_cells(
        line, 0,
        {{name.empty() ? fmt::format("QP {}", qp_num) : harmless(name, view.look)},
         {harmless(name_or_id(queue->name, queue->id), view.look)},
         {short_count(stats.outstanding)},
         {short_count(stats.waiting)},
         {short_count(stats.messages_held)},
         row->no_progress ? Cell{"NO PROGRESS", Style::warning} : Cell{"-", Style::dim}});
    lines.push_back(line);
  }
  return lines;
}

}  // namespace

Lines draw_connections(const Report& report, const View& view, std::size_t height) {
  Lines lines = draw_receives(report.snapshot->stats, view, (height + 2) / 4);
  const Lines endpoints = draw_endpoints(report, view, height - lines.size());
  lines.insert(lines.end(), endpoints.begin(), endpoints.end());
  return lines;
}

}  // namespace cqrt::top

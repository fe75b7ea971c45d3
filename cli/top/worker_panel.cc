#include "cli/top/worker_panel.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "cli/top/figures.h"
#include "cli/top/table.h"
#include "cli/top/time_bar.h"

namespace cqrt::top {
namespace {

constexpr std::size_t worker_bar_column = 2;

Cell state_of(const WorkerRow& row) {
  if (row.blocked()) return {"BLOCKED", Style::warning};
  return row.saturated() ? Cell{"SATURATED", Style::warning} : Cell{"-", Style::dim};
}

Cell queue_of(const WorkerStats& worker, Look look) {
  if (worker.queue_id == 0) return {"-", Style::dim};
  return {harmless(name_or_id(worker.queue, worker.queue_id), look)};
}

}  // namespace

Lines draw_workers(const Report& report, const View& view, std::size_t height) {
  std::vector<const WorkerRow*> rows;
  for (const CoreRow& core : report.cores) {
    if (core.stats->pool != core.stats->index) continue;  // An earlier core has the same workers.
    for (const WorkerRow& row : core.workers) rows.push_back(&row);
  }
  if (rows.empty() || height < 2) return {};
  const std::size_t count = rows.size();
  if (count >= height) {
    std::ranges::stable_sort(rows, std::greater(),
                             [](const WorkerRow* row) { return row->time.working; });
    rows.resize(height - 1);
  }

  const std::string title = rows.size() == count ? "TIME" : fmt::format("BUSIEST OF {}", count);
  const Table table({{"WORKER", 6},
                     {"CPU", 4, 5},
                     {title, 14, 0, true, 60},
                     {"WORK", 4},
                     {"SPIN", 4, 4},
                     {"ON-CPU", 6, 3},
                     {"STATE", 9, 1, true},
                     {"RUNNING", 20, 2, true}},
                    view.width, view.look);
  Lines lines = {table.heading()};
  for (const WorkerRow* const row : rows) {
    Line line = table.new_line();
    table.add_cells(line, 0,
                    {{fmt::format("{}.{}", row->pool, row->index), Style::bold},
                     {std::to_string(row->stats->cpu)}});
    add_time_bar(line, row->time, table.width_of_column(worker_bar_column), view.look);
    table.add_cells(line.add(" "), worker_bar_column + 1,
                    {{percent(row->time.working)},
                     {percent(row->time.spinning)},
                     {percent(row->on_cpu)},
                     state_of(*row),
                     queue_of(*row->stats, view.look)});
    lines.push_back(line);
  }
  return lines;
}

}  // namespace cqrt::top

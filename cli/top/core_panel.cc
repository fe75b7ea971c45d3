#include "cli/top/core_panel.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "cli/top/figures.h"
#include "cli/top/table.h"
#include "cli/top/time_bar.h"

namespace cqrt::top {
namespace {

constexpr std::size_t core_bar_column = 3;

/// Such a core sleeps however high its load is, and must not look idle.
constexpr Phase lending{"asleep, pool polls", "░", "~", Style::working};

bool pool_polls(const CoreRow& row) { return row.pool_queues != 0; }

/// A pool polls only what is hot, so its core counts as busy.
double busy_share(const CoreRow& row) { return pool_polls(row) ? 1 : row.time.working; }

bool has_stuck_callback(const CoreRow& row) { return !row.stats->stuck.empty(); }

void add_bar(Line& line, const CoreRow& row, std::size_t width, Look look) {
  if (has_stuck_callback(row)) {
    line.add(fmt::format("{:^{}}", shortened("STALLED", width, look), width), Style::alarm);
  } else {
    add_time_bar(line, row.time, width, look, pool_polls(row) ? lending : asleep);
  }
  line.add(" ");
}

/// The longest first.
Lines draw_stuck(const Report& report, const View& view, std::size_t height) {
  std::vector<std::pair<const StuckCallback*, unsigned>> all;
  for (const CoreRow& row : report.cores) {
    for (const StuckCallback& stuck : row.stats->stuck) all.emplace_back(&stuck, row.stats->index);
  }
  std::sort(all.begin(), all.end(), [](const auto& left, const auto& right) {
    return left.first->time > right.first->time;
  });
  Lines lines;
  for (const auto& [stuck, core] : all) {
    Line line(view.width, view.look);
    if (lines.size() + 1 == height && all.size() > height && height > 1) {
      line.add(fmt::format("and {} more stuck callbacks", all.size() - lines.size()),
               Style::warning);
    } else {
      line.add(fmt::format("core {} stuck {} in ", core, short_time(stuck->time)), Style::warning);
      const std::string where = stuck->queue.empty()
                                    ? "a post, timer, watch or hook"
                                    : '\'' + harmless(stuck->queue, view.look) + '\'';
      if (!stuck->queue.empty() && line.room() >= width_of(where) + 6) {
        line.add("queue ", Style::warning);
      }
      line.add(shortened(where, line.room(), view.look), Style::warning);
    }
    lines.push_back(line);
    if (lines.size() == height) break;
  }
  return lines;
}

Lines draw_table(const Report& report, const View& view) {
  std::size_t group_width = 0;
  for (const CoreRow& row : report.cores) {
    group_width = std::max(group_width, width_of(harmless(row.stats->group, view.look)));
  }
  if (group_width != 0) group_width = std::clamp<std::size_t>(group_width, 5, 14);
  const Table table({{"CORE", 4},
                     {"CPU", 4, 5},
                     {"GROUP", group_width, 6, true},
                     {"TIME", 14, 0, true, 60},
                     {"WORK", 4},
                     {"SPIN", 4, 2},
                     {"SLEEP", 5, 9},
                     {"COMPL/s", 7, 1},
                     {"WAKE/s", 6, 7},
                     {"HOT/ALL", 9, 4},
                     {"LENT", 5, 3},
                     {"WINDOW", 6, 8}},
                    view.width, view.look);
  Lines lines = {table.heading()};
  for (const CoreRow& row : report.cores) {
    const CoreStats& core = *row.stats;
    Line line = table.new_line();
    table.add_cells(line, 0,
                    {{std::to_string(core.index), Style::bold},
                     {core.cpu ? std::to_string(*core.cpu) : "-"},
                     {harmless(core.group, view.look)}});
    add_bar(line, row, table.width_of_column(core_bar_column), view.look);
    table.add_cells(
        line, core_bar_column + 1,
        {{percent(row.time.working)},
         {percent(row.time.spinning)},
         {percent(row.time.asleep)},
         {short_count(row.completion_rate)},
         {short_count(row.wakeup_rate)},
         {short_count(core.hot_queues) + '/' + short_count(core.queues)},
         {short_count(row.pool_queues + row.waiter_queues)},
         {core.spin_window == Duration::max() ? "busy" : short_time(core.spin_window)}});
    lines.push_back(line);
  }
  return lines;
}

Lines draw_grid(const Report& report, const View& view, std::size_t height) {
  constexpr std::size_t beside_bar = 11;  // The index, the percentage and the gaps.
  constexpr std::size_t shortest_bar = 7;
  const std::size_t count = report.cores.size();
  const std::size_t most_columns =
      std::max<std::size_t>(view.width / (beside_bar + shortest_bar), 1);
  const std::size_t columns = std::min((count + height - 1) / height, most_columns);
  const std::size_t bar = std::max(view.width / columns, beside_bar + shortest_bar) - beside_bar;

  std::vector<const CoreRow*> shown;
  shown.reserve(count);
  for (const CoreRow& row : report.cores) shown.push_back(&row);
  if (count > columns * height) {
    std::sort(shown.begin(), shown.end(), [](const CoreRow* left, const CoreRow* right) {
      return std::tuple(has_stuck_callback(*left), busy_share(*left), right->stats->index) >
             std::tuple(has_stuck_callback(*right), busy_share(*right), left->stats->index);
    });
    shown.resize(columns * (height - 1));
  }

  Lines lines;
  for (std::size_t first = 0; first < shown.size(); first += columns) {
    Line line(view.width, view.look);
    for (std::size_t index = first; index < std::min(first + columns, shown.size()); ++index) {
      line.add(fmt::format("{:>4} ", shown[index]->stats->index), Style::bold);
      add_bar(line, *shown[index], bar, view.look);
      line.add(fmt::format("{:>4} ", percent(shown[index]->time.working)));
    }
    lines.push_back(line);
  }
  if (shown.size() < count) {
    const std::string rest = fmt::format("and {} less busy cores", count - shown.size());
    lines.push_back(Line(view.width, view.look).add(rest, Style::dim));
  }
  return lines;
}

Line draw_legend(const Report& report, const View& view) {
  Line line(view.width, view.look);
  const auto explain = [&](const Phase& phase) {
    phase.add_marks(line, 1, view.look);
    line.add(fmt::format(" {}  ", phase.name), Style::dim);
  };
  for (const Phase& phase : {working, spinning, asleep}) explain(phase);
  if (std::ranges::any_of(report.cores, pool_polls)) explain(lending);
  return line;
}

}  // namespace

Lines draw_cores(const Report& report, const View& view, std::size_t height) {
  height = std::max<std::size_t>(height, 2);
  const Lines stuck = draw_stuck(report, view, height / 2);
  const std::size_t room = height - stuck.size();
  Lines lines =
      report.cores.size() < room ? draw_table(report, view) : draw_grid(report, view, room);
  if (lines.size() < room) lines.push_back(draw_legend(report, view));
  lines.insert(lines.end(), stuck.begin(), stuck.end());
  return lines;
}

}  // namespace cqrt::top

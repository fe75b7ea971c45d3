#include "cli/top/queue_panel.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>

#include "cli/top/figures.h"
#include "cli/top/table.h"

namespace cqrt::top {
namespace {

using Rows = std::vector<const QueueRow*>;

constexpr std::size_t most_delayed_rows = 5;
constexpr std::size_t lines_above_rows = 3;  // A gap, the title and the heading.

std::string name_of(const QueueStats& queue, Look look) {
  return harmless(name_or_id(queue.name, queue.id), look);
}

std::string holder_of(const QueueStats& queue) {
  const std::string holder(holder_name(queue.holder));
  return queue.holder_core == queue.core ? holder : fmt::format("{}@{}", holder, queue.holder_core);
}

std::string count_of(std::uint64_t count) { return short_count(static_cast<double>(count)); }

std::vector<Cell> cells_of(const QueueRow& row, Look look) {
  const QueueStats& queue = *row.stats;
  const Style usual = row.active() ? Style::plain : Style::dim;
  const Style if_paused = queue.stalled ? Style::warning : usual;
  const auto average = [usual](Duration time) {
    return Cell{time == Duration::zero() ? "-" : short_time(time), usual};
  };
  std::string backlog = "-";
  if (queue.ring_size != 0) backlog = fmt::format("{}/{}", queue.ring_fill, queue.ring_size);
  return {{name_of(queue, look), if_paused},
          {std::to_string(queue.core), usual},
          {holder_of(queue), usual},
          {count_of(queue.moves), usual},
          {short_count(row.completion_rate), usual},
          average(queue.cq_wait),
          row.waiting ? Cell{"WAITING", Style::warning} : average(queue.handoff_delay),
          average(queue.handler_time),
          {queue.stalled ? "PAUSED" : backlog, if_paused},
          {count_of(queue.slow_calls), queue.slow_calls == 0 ? usual : Style::warning},
          {count_of(queue.stalls), usual},
          {count_of(row.errors), row.errors == 0 ? usual : Style::warning},
          {count_of(queue.budget_exhaustions), usual},
          {count_of(queue.loans), usual},
          {count_of(queue.completions), usual}};
}

/// Of the columns that depend on what there is to show.
struct Widths {
  std::size_t name = 20;
  std::size_t holder = 6;
  std::size_t moves = 0;    ///< Most daemons move nothing, and have a better use for the room.
  std::size_t cq_wait = 0;  ///< Nor do most have timestamps.
  std::size_t slow = 0;
};

/// Only the names depend on the rows that are shown, so that columns do not come and go.
Widths measure(const Report& report, const View& view, std::initializer_list<Rows> sections) {
  Widths widths;
  for (const Rows& rows : sections) {
    for (const QueueRow* const row : rows) {
      widths.name = std::max(widths.name, width_of(name_of(*row->stats, view.look)));
    }
  }
  const auto has_moved = [](const QueueRow& row) {
    return row.stats->moves != 0 || row.stats->holder_core != row.stats->core;
  };
  if (view.order == Order::moves || std::ranges::any_of(report.queues, has_moved)) {
    const std::size_t last_core = std::max<std::size_t>(report.cores.size(), 1) - 1;
    widths.holder = fmt::formatted_size("pool@{}", last_core);
    widths.moves = 5;
  }
  const auto is_timed = [](const QueueRow& row) { return row.stats->cq_wait != Duration::zero(); };
  if (std::ranges::any_of(report.queues, is_timed)) widths.cq_wait = 7;
  if (report.snapshot->stats.slow_calls != 0) widths.slow = 5;
  return widths;
}

Table make_table(const View& view, Order order, const Widths& widths) {
  const auto column = [order](const char* title, std::size_t width, unsigned dispensable,
                              Order by) {
    return Column{
        .title = title, .width = width, .dispensable = dispensable, .chosen = by == order};
  };
  return {{{"QUEUE", 14, 0, true, widths.name, order == Order::name},
           column("CORE", 4, 3, Order::core),
           {"HOLDER", widths.holder, 6, true},
           column("MOVES", widths.moves, 8, Order::moves),
           column("COMPL/s", 7, 1, Order::rate),
           {"IN-CQ", widths.cq_wait, 8},
           column("DELAY", 7, 2, Order::delay),
           column("HANDLER", 7, 5, Order::handler),
           column("BACKLOG", 7, 4, Order::backlog),
           {"SLOW", widths.slow, 6},
           column("PAUSES", 6, 9, Order::pauses),
           column("ERRORS", 6, 7, Order::errors),
           {"BUDGET", 6, 11},
           {"LOANS", 5, 12},
           {"TOTAL", 6, 10}},
          view.width,
          view.look};
}

void add_section(Lines& lines, const View& view, const std::string& title, const Table& table,
                 const Rows& rows) {
  lines.emplace_back();
  lines.push_back(table.new_line().add(title, Style::bold));
  lines.push_back(table.heading());
  for (const QueueRow* const row : rows) {
    Line line = table.new_line();
    table.add_cells(line, 0, cells_of(*row, view.look));
    lines.push_back(line);
  }
}

/// Empty if they are all `shown` already.
Rows most_delayed(const Report& report, const Rows& shown, std::size_t limit) {
  Rows rows = first_queues(report, Order::delay, limit);
  std::erase_if(rows, [](const QueueRow* row) {
    return !row->waiting && (!row->active() || row->stats->handoff_delay == Duration::zero());
  });
  const bool known = std::ranges::all_of(
      rows, [&](const QueueRow* row) { return std::ranges::find(shown, row) != shown.end(); });
  return known ? Rows() : rows;
}

}  // namespace

Lines draw_queues(const Report& report, const View& view, std::size_t height) {
  if (height <= lines_above_rows) return {};
  const std::size_t room = height - lines_above_rows;
  Rows first = first_queues(report, view.order, std::min(room, view.queue_limit));
  Rows delayed;
  if (room >= 2 * lines_above_rows) {
    const std::size_t limit =
        std::min({most_delayed_rows, (room - lines_above_rows) / 3, view.queue_limit});
    delayed = most_delayed(report, first, limit);
  }
  if (!delayed.empty()) {
    first.resize(std::min(first.size(), room - lines_above_rows - delayed.size()));
  }

  const Widths widths = measure(report, view, {first, delayed});
  Lines lines;
  add_section(
      lines, view,
      fmt::format("Queues by {}: {} of {}", order_names.at(static_cast<std::size_t>(view.order)),
                  first.size(), report.queues.size()),
      make_table(view, view.order, widths), first);
  if (!delayed.empty()) {
    add_section(lines, view, "Most delayed", make_table(view, Order::delay, widths), delayed);
  }
  return lines;
}

}  // namespace cqrt::top

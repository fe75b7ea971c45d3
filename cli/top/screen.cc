#include "cli/top/screen.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "cli/top/connection_panel.h"
#include "cli/top/core_panel.h"
#include "cli/top/figures.h"
#include "cli/top/queue_panel.h"
#include "cli/top/slow_panel.h"
#include "cli/top/worker_panel.h"

namespace cqrt::top {
namespace {

/// Of slow calls or of connections, in lines.
constexpr std::size_t longest_list = 10;

/// Parts that do not fit are left out whole.
Line draw_summary(const Report& report, const View& view) {
  const Snapshot& snapshot = *report.snapshot;
  double rate = 0;
  unsigned stuck_cores = 0;
  for (const CoreRow& row : report.cores) {
    rate += row.completion_rate;
    if (!row.stats->stuck.empty()) ++stuck_cores;
  }
  Line line(view.width, view.look);
  const auto add = [&line](const std::string& part, Style style = Style::plain) {
    if (width_of(part) <= line.room()) line.add(part, style).add("  ");
  };
  add(shortened(harmless(snapshot.program, view.look), view.width / 3, view.look), Style::bold);
  if (stuck_cores != 0) {
    add(fmt::format(" {} CORE{} STALLED ", stuck_cores, stuck_cores == 1 ? "" : "S"), Style::alarm);
  }
  const Stats& stats = snapshot.stats;
  if (stats.on_event_stuck != Duration::zero()) {
    add(" ON_EVENT STUCK " + short_time(stats.on_event_stuck) + " ", Style::alarm);
  }
  if (stats.log_stuck != Duration::zero()) {
    add(" LOG STUCK " + short_time(stats.log_stuck) + " ", Style::alarm);
  }
  if (stats.dropped_log_lines != 0) {
    add(fmt::format("{} log lines dropped", stats.dropped_log_lines), Style::warning);
  }
  add(fmt::format("pid {}", snapshot.pid));
  add("up " + short_time(snapshot.uptime));
  add(short_count(rate) + " completions/s");
  if (report.interval == snapshot.uptime) add("(averages since the start)", Style::dim);
  return line;
}

void add_trouble(Lines& lines, const View& view) {
  std::istringstream words(harmless(view.trouble, view.look));
  std::string text;
  const auto end_line = [&] {
    lines.push_back(Line(view.width, view.look).add(text, Style::alarm));
    text.clear();
  };
  for (std::string word; words >> word;) {
    if (!text.empty() && width_of(text) + 1 + width_of(word) > view.width) end_line();
    text += (text.empty() ? "" : " ") + word;
  }
  if (!text.empty()) end_line();
}

Line draw_keys(const View& view) {
  constexpr std::size_t width_with_names = 70;
  Line line(view.width, view.look);
  line.add("q", Style::heading).add(" quit  sort:");
  for (std::size_t index = 0; index < order_names.size(); ++index) {
    const std::string_view name = order_names.at(index);
    const bool chosen = index == static_cast<std::size_t>(view.order);
    line.add(" ").add(name.substr(0, 1), chosen ? Style::chosen : Style::heading);
    if (view.width >= width_with_names) line.add(name.substr(1));
  }
  return line;
}

}  // namespace

Lines draw_screen(const Report* report, const View& view) {
  const bool with_keys = view.height != unlimited && view.height > 4;
  const std::size_t height = with_keys ? view.height - 1 : view.height;
  Lines lines;
  const auto room = [&] { return height - std::min(height, lines.size()); };
  const auto append = [&lines](const Lines& more) {
    lines.insert(lines.end(), more.begin(), more.end());
  };

  add_trouble(lines, view);
  if (report != nullptr) {
    lines.push_back(draw_summary(*report, view));
    // Each panel takes what it needs of its share, and the queues take the rest.
    const Lines slow_calls = draw_slow_calls(*report, view, std::min(room() / 5, longest_list));
    const Lines connections = draw_connections(*report, view, std::min(room() / 4, longest_list));
    const std::size_t for_threads = room() - room() / 3 - slow_calls.size() - connections.size();
    const std::size_t least_for_workers = draw_workers(*report, view, for_threads / 3).size();
    const Lines cores = draw_cores(*report, view, for_threads - least_for_workers);
    append(cores);
    append(draw_workers(*report, view, for_threads - std::min(for_threads, cores.size())));
    append(slow_calls);
    append(connections);
    append(draw_queues(*report, view, room()));
  }
  if (with_keys || lines.size() > height) lines.resize(height);
  if (with_keys) lines.push_back(draw_keys(view));
  return lines;
}

}  // namespace cqrt::top

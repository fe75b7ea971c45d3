#include "cli/top/slow_panel.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "cli/top/figures.h"
#include "cli/top/table.h"

namespace cqrt::top {
namespace {

/// The newest, but not only calls that waited: the one that they waited for says more.
std::vector<SlowCall> choose(const Stats& stats, std::size_t most) {
  std::vector<SlowCall> calls = stats.latest_slow_calls;
  if (calls.size() <= most) return calls;
  const auto last = calls.begin() + static_cast<std::ptrdiff_t>(most) - 1;
  const auto ran_long =
      std::ranges::find_if(calls, [](const SlowCall& call) { return call.ran > call.waited; });
  if (ran_long != calls.end() && ran_long > last) *last = *ran_long;
  calls.resize(most);
  return calls;
}

Cell time_cell(Duration time, Duration other) {
  if (time == Duration::zero()) return {"-", Style::dim};
  return {short_time(time), time > other ? Style::warning : Style::plain};
}

}  // namespace

Lines draw_slow_calls(const Report& report, const View& view, std::size_t height) {
  const Stats& stats = report.snapshot->stats;
  if (stats.latest_slow_calls.empty() || height < 2) return {};
  const std::string title =
      fmt::format("SLOW CALLS: {}, limit {}", short_count(static_cast<double>(stats.slow_calls)),
                  stats.slow_limit == Duration::zero() ? "off" : short_time(stats.slow_limit));
  const Table table(
      {{title, 14, 0, true, 60}, {"THREAD", 15, 2, true}, {"WAITED", 7}, {"RAN", 7}, {"AGO", 7, 1}},
      view.width, view.look);
  Lines lines = {table.heading()};
  const auto now = std::chrono::system_clock::now();
  for (const SlowCall& call : choose(stats, height - 1)) {
    Line line = table.new_line();
    table.add_cells(
        line, 0,
        {{call.queue_id == 0 ? "a post, timer, watch or hook"
                             : harmless(name_or_id(call.queue, call.queue_id), view.look)},
         {harmless(call.thread, view.look)},
         time_cell(call.waited, call.ran),
         time_cell(call.ran, call.waited),
         {short_time(std::max<Duration>(now - call.ended, {}))}});
    lines.push_back(line);
  }
  return lines;
}

}  // namespace cqrt::top

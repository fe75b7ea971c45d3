#include "benchmarks/output/grid.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>
#include <string_view>

#include "runtime/base/text.h"

namespace cqrt::bench {
namespace {

struct Column {
  std::string_view figure;
  std::string_view title;  // Empty: left to the JSON.
  bool whole = false;
};

constexpr auto known_columns = std::to_array<Column>({
    {figure::queues_per_second, "queues/s", true},
    {figure::bytes_per_queue, "own bytes/queue", true},
    {figure::bytes_per_endpoint, "own bytes/endpoint", true},
    {figure::total_mib, "total MiB"},
    {figure::open_seconds, "open s"},
    {figure::open_us_per_queue, "us/queue"},
    {figure::open_us_per_endpoint, "open us"},
    {figure::close_us_per_endpoint, "close us"},
    {figure::trips_per_cpu_second, "trips/CPU s", true},
    {figure::mpps, "Mpps"},
    {figure::posts_per_request, "posts/req"},
    {figure::entries_per_request, "CQEs/req"},
    {figure::allocations, "allocs", true},
    {figure::clients_idle_percent, "clients idle %", true},
    {figure::reached_ms, "reached ms"},
    {figure::moves, "moves", true},
    {figure::p50_us, "p50 us"},
    {figure::p99_us, "p99 us"},
    {figure::p999_us, "p99.9 us"},
    {figure::cpu_percent, "CPU %"},
    {figure::events, "events", true},
    {figure::ack_calls, "ack calls", true},
    {figure::in_place, "in place", true},
    {figure::completions, ""},
    {figure::samples, ""},
    {figure::generator_late_p99_us, ""},
});

std::string with_decimals(double value, int decimals) {
  std::array<char, 400> text{};  // Enough for the largest double.
  const auto written = std::to_chars(text.data(), text.data() + text.size(), value,
                                     std::chars_format::fixed, decimals);
  return {text.data(), written.ptr};
}

std::vector<Column> columns_of(const Section& section) {
  std::set<std::string_view> present;
  for (const Result& result : section.results) {
    for (const auto& entry : result.figures) present.insert(entry.first);
  }
  std::vector<Column> columns;
  for (const Column& column : known_columns) {
    if (present.erase(column.figure) > 0 && !column.title.empty()) columns.push_back(column);
  }
  for (const std::string_view other : present) columns.push_back({other, other});
  return columns;
}

std::string format_spread(const Result& result, const Summary& summary) {
  const std::optional<double> spread = summary.spread_percent();
  return result.repeats > 1 && spread ? with_decimals(*spread, *spread < 10 ? 1 : 0) + "%" : "-";
}

std::string format_interval(Interval interval) {
  if (interval == Interval{}) return "-";
  const auto format_end = [](double end) -> std::string {
    if (std::isfinite(end)) return format_number(end);
    return end < 0 ? "-inf" : "inf";
  };
  return format_end(interval.low) + ".." + format_end(interval.high);
}

const char* word_for(Finding finding) {
  if (finding == Finding::missed) return "MISSED";
  return finding == Finding::held ? "held" : "unclear";
}

/// Adds the footnote unless it is there, and returns the mark that refers to it.
std::string mark_for(const std::string& note, std::vector<std::string>& notes) {
  const auto place = std::find(notes.begin(), notes.end(), note) - notes.begin();
  if (place == std::ssize(notes)) notes.push_back(note);
  return "[" + std::to_string(place + 1) + "]";
}

std::vector<std::string> row_of(const Result& result, const std::vector<Column>& columns,
                                const std::string& headline, std::vector<std::string>& notes) {
  std::vector<std::string> row{result.case_name, result.subject};
  std::string marks;
  if (!result.skipped.empty()) marks += mark_for("Skipped: " + result.skipped + ".", notes);
  if (result.faults.any()) marks += mark_for("FAILED: " + describe(result.faults) + ".", notes);
  for (const std::string& note : result.notes) marks += mark_for(note, notes);
  if (!marks.empty()) row.back() += " " + marks;
  if (!result.skipped.empty()) {
    row.emplace_back("skipped");
    return row;
  }

  for (const Column& column : columns) {
    const Summary* found = result.summary(std::string(column.figure));
    if (found == nullptr) {
      row.insert(row.end(), column.figure == headline ? 2 : 1, "-");
      continue;
    }
    const Summary& summary = *found;
    row.push_back(column.whole ? with_decimals(summary.median, 0) : format_number(summary.median));
    if (column.figure == headline) row.push_back(format_spread(result, summary));
  }
  row.push_back(std::to_string(result.faults.lost));
  return row;
}

}  // namespace

Grid grid_of(const Section& section) {
  const std::vector<Column> columns = columns_of(section);
  std::vector<std::string> header{"case", "subject"};
  for (const Column& column : columns) {
    header.emplace_back(column.title);
    if (column.figure == section.headline) header.emplace_back("spread");
  }
  header.emplace_back("lost");

  Grid grid{.text_columns = 2, .rows = {header}};
  for (const Result& result : section.results) {
    grid.rows.push_back(row_of(result, columns, section.headline, grid.footnotes));
  }
  for (std::size_t place = 0; place < grid.footnotes.size(); ++place) {
    grid.footnotes[place].insert(0, "[" + std::to_string(place + 1) + "] ");
  }
  return grid;
}

Grid grid_of(const std::vector<Verdict>& targets) {
  Grid grid{.text_columns = 3,
            .rows = {{"scenario", "case", "measure", "value", "interval", "bound", "result"}}};
  for (const Verdict& target : targets) {
    grid.rows.push_back({target.scenario, target.case_name, target.measure,
                         format_number(target.value), format_interval(target.interval),
                         (target.at_most ? "<= " : ">= ") + format_round_number(target.bound),
                         word_for(target.finding())});
  }
  return grid;
}

std::vector<std::string> describe(const Report& report) {
  std::vector<std::string> lines{"Device: " + report.device};
  if (!report.device_note.empty()) lines.push_back(report.device_note);
  lines.push_back("Machine: " + report.machine);
  const std::string length = " of " + format_round_number(report.seconds) + " s";
  lines.push_back(report.repeats == 1
                      ? "One measurement" + length + " each."
                      : "Medians of " + std::to_string(report.repeats) + " measurements" + length +
                            ". Spread is (max - min) / median of the figure before it.");
  return lines;
}

std::string describe(const Faults& faults) {
  std::string text = std::to_string(faults.lost) + " lost, " + std::to_string(faults.duplicated) +
                     " duplicated, " + std::to_string(faults.failed) + " failed";
  if (!faults.first_failure.empty()) text += "; " + detail::printable(faults.first_failure);
  return text;
}

std::string note_on_targets(const Report& report) {
  const std::string method =
      "Each value is the median of the comparisons within each repeat, and its interval has a "
      "confidence of about 95%. A target is unclear if its interval has the bound in it, or if "
      "there was only one repeat: raise --repeats.";
  return report.device == "soft" ? method
                                 : method + " The bounds were set for the software device.";
}

std::string format_number(double value) {
  if (!std::isfinite(value)) return "-";
  if (value == 0) return "0";
  const int leading_digit = static_cast<int>(std::floor(std::log10(std::abs(value))));
  return with_decimals(value, std::clamp(2 - leading_digit, 0, 6));
}

std::string format_round_number(double value) {
  std::string text = with_decimals(value, 6);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.back() == '.') text.pop_back();
  return text;
}

}  // namespace cqrt::bench

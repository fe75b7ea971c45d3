#include "benchmarks/output/charts.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace cqrt::bench {
namespace {

/// Does nothing if the result lacks the figure.
void plot(Chart& chart, const Result& result, double x, const std::string& figure) {
  const Summary* y = result.summary(figure);
  if (y == nullptr) return;
  auto series =
      std::find_if(chart.series.begin(), chart.series.end(),
                   [&result](const Series& other) { return other.name == result.subject; });
  if (series == chart.series.end()) series = chart.series.insert(series, {result.subject});
  series->points.push_back({x, y->median, y->min, y->max});
  if (!result.notes.empty()) series->has_note = true;
}

std::vector<std::string> cases_of(const Section& section) {
  std::vector<std::string> cases;
  for (const Result& result : section.results) {
    if (result.skipped.empty() && std::count(cases.begin(), cases.end(), result.case_name) == 0) {
      cases.push_back(result.case_name);
    }
  }
  return cases;
}

std::string title_of_axis(const std::string& scenario, const std::string& figure) {
  if (figure == figure::mpps) {
    return scenario == "forkjoin" ? "million chunks a second" : "million messages a second";
  }
  if (figure == figure::trips_per_cpu_second) return "round trips a CPU second";
  if (figure == figure::cpu_percent) return "% of one CPU";
  if (figure == figure::queues_per_second) return "queues a second";
  if (figure == figure::bytes_per_queue) return "bytes a queue";
  if (figure == figure::bytes_per_endpoint) return "bytes an endpoint";
  return figure;
}

std::string plotted_figure(const Section& section) {
  if (section.scenario == "memory") return figure::bytes_per_queue;
  return section.scenario == "endpoints" ? figure::bytes_per_endpoint : section.headline;
}

Chart by_case(const Section& section, const std::string& figure) {
  Chart chart{.id = section.scenario,
              .title = section.scenario + ": " + section.question,
              .y_title = title_of_axis(section.scenario, figure),
              .categories = cases_of(section)};
  for (const Result& result : section.results) {
    const auto place =
        std::find(chart.categories.begin(), chart.categories.end(), result.case_name);
    plot(chart, result, static_cast<double>(place - chart.categories.begin()), figure);
  }
  return chart;
}

Chart percentiles(const Section& section, const std::string& case_name) {
  Chart chart{.id = section.scenario + "-percentiles-" + case_name,
              .style = Chart::Style::lines,
              .title = section.scenario + ", " + case_name + ": latency percentiles",
              .y_title = "latency, µs",
              .categories = {"p50", "p99", "p99.9"}};
  for (const Result& result : section.results) {
    if (result.case_name != case_name) continue;
    plot(chart, result, 0, figure::p50_us);
    plot(chart, result, 1, figure::p99_us);
    plot(chart, result, 2, figure::p999_us);
  }
  return chart;
}

Chart latency_against_cpu(const Section& section, const std::string& case_name) {
  Chart chart{.id = section.scenario + "-cpu-" + case_name,
              .style = Chart::Style::scatter,
              .title = section.scenario + ", " + case_name + ": latency against CPU",
              .x_title = "% of one CPU (lower left is better)",
              .y_title = "median latency, µs"};
  for (const Result& result : section.results) {
    const std::optional<double> cpu = result.median(figure::cpu_percent);
    if (result.case_name == case_name && cpu) plot(chart, result, *cpu, figure::p50_us);
  }
  return chart;
}

std::string caption_of(const Report& report) {
  std::string caption = "Device " + report.device;
  if (report.device == "soft") {
    caption = "Software device: cqrt's own overhead, not a network's";
  } else if (!report.device_note.empty()) {
    caption += ", in software: predicts no hardware";
  }
  if (report.repeats < 2) return caption + ".";
  return caption + ". Median and range of " + std::to_string(report.repeats) + " repeats.";
}

}  // namespace

std::vector<Chart> charts_of(const Report& report, const Section& section) {
  std::vector<Chart> charts;
  if (section.headline == figure::p50_us || section.headline == figure::p99_us) {
    for (const std::string& case_name : cases_of(section)) {
      charts.push_back(percentiles(section, case_name));
      if (section.scenario == "latency") charts.push_back(latency_against_cpu(section, case_name));
    }
  } else {
    charts.push_back(by_case(section, plotted_figure(section)));
  }

  std::erase_if(charts, [](const Chart& chart) { return chart.series.empty(); });
  for (Chart& chart : charts) {
    chart.caption = caption_of(report);
    const auto unfit = [](unsigned char character) { return std::isalnum(character) == 0; };
    std::replace_if(chart.id.begin(), chart.id.end(), unfit, '-');
  }
  return charts;
}

}  // namespace cqrt::bench

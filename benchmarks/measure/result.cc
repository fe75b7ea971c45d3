#include "benchmarks/measure/result.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace cqrt::bench {

void Faults::add(const Faults& other) {
  lost += other.lost;
  duplicated += other.duplicated;
  failed += other.failed;
  if (first_failure.empty()) first_failure = other.first_failure;
}

void Sample::set_latency(const Histogram& latency) {
  if (latency.count() == 0) return;
  figures[figure::p50_us] = in_microseconds(latency.percentile(50));
  figures[figure::p99_us] = in_microseconds(latency.percentile(99));
  figures[figure::p999_us] = in_microseconds(latency.percentile(99.9));
  figures[figure::samples] = static_cast<double>(latency.count());
}

Summary Summary::of(std::vector<double> values) {
  std::vector<double> sorted = values;
  std::sort(sorted.begin(), sorted.end());
  const double median = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  return {.median = median, .min = sorted.front(), .max = sorted.back(), .each = std::move(values)};
}

std::optional<double> Summary::spread_percent() const {
  if (median == 0) return std::nullopt;
  return 100 * (max - min) / std::abs(median);
}

Result Result::of(std::string case_name, std::string subject, std::span<const Sample> samples) {
  Result result{.case_name = std::move(case_name),
                .subject = std::move(subject),
                .repeats = static_cast<unsigned>(samples.size())};
  std::map<std::string, std::vector<double>> values;
  for (const Sample& sample : samples) {
    for (const auto& [name, value] : sample.figures) values[name].push_back(value);
    result.faults.add(sample.faults);
    for (const std::string& note : sample.notes) {
      if (std::count(result.notes.begin(), result.notes.end(), note) == 0) {
        result.notes.push_back(note);
      }
    }
  }
  for (auto& [name, repeats] : values) result.figures[name] = Summary::of(std::move(repeats));
  return result;
}

const Summary* Result::summary(const std::string& figure) const {
  const auto found = figures.find(figure);
  return found == figures.end() ? nullptr : &found->second;
}

std::optional<double> Result::median(const std::string& figure) const {
  const Summary* found = summary(figure);
  if (found == nullptr) return std::nullopt;
  return found->median;
}

bool Verdict::held() const {
  return std::isfinite(value) && (at_most ? value <= bound : value >= bound);
}

Finding Verdict::finding() const {
  if (at_most ? interval.low > bound : interval.high < bound) return Finding::missed;
  const bool clear = at_most ? interval.high <= bound : interval.low >= bound;
  return clear && held() ? Finding::held : Finding::unclear;
}

const Section* Report::find(const std::string& scenario) const {
  for (const Section& section : sections) {
    if (section.scenario == scenario) return &section;
  }
  return nullptr;
}

}  // namespace cqrt::bench

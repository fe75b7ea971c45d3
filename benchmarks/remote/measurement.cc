#include "benchmarks/remote/measurement.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace cqrt::bench::remote {
namespace {

Sample sample_of(const Measurement& measurement) {
  const Figures& found = measurement.figures;
  Sample sample{.figures = {{figure::completions, found.completions},
                            {figure::events, found.events},
                            {figure::cpu_percent, found.cpu_percent},
                            {"peer_cpu_percent", found.peer_cpu_percent}},
                .faults = measurement.faults,
                .notes = {describe(measurement.spec)}};
  if (measurement.spec.metric == Metric::bandwidth && found.seconds > 0) {
    const double rate = static_cast<double>(found.messages) / found.seconds;
    const double bytes = rate * measurement.spec.size;
    sample.figures.insert({{figure::mpps, rate / 1e6},
                           {"mib_per_sec", bytes / (1U << 20U)},
                           {"gbit_per_sec", bytes * 8 / 1e9}});
  }
  if (const std::optional<bool> in_place = measurement.in_place) {
    sample.figures[figure::in_place] = *in_place ? 1 : 0;
    sample.notes.emplace_back(*in_place ? "This end read its entries in place."
                                        : "This end read copies, as it must on this device.");
  }
  if (found.samples > 0) {
    sample.figures.insert({{figure::samples, found.samples},
                           {figure::p50_us, found.p50_us},
                           {figure::p99_us, found.p99_us},
                           {figure::p999_us, found.p999_us},
                           {"min_us", found.min_us},
                           {"avg_us", found.avg_us},
                           {"max_us", found.max_us}});
  }
  return sample;
}

Section section_for(const Spec& spec) {
  const std::string name = test_name(spec.operation, spec.metric);
  if (spec.metric == Metric::bandwidth) return {name, "messages a second, one way", figure::mpps};
  return {name, spec.ping_pong() ? "half of a round trip" : "a whole round trip", figure::p50_us};
}

}  // namespace

Outcome outcome_of(const Tally& tally, double cpu_percent) {
  return {.messages = tally.posted,
          .nanoseconds = static_cast<std::uint64_t>(tally.elapsed().count()),
          .cpu_permille = static_cast<std::uint32_t>(std::lround(cpu_percent * 10)),
          .faults = tally.faults};
}

Measurement combine(const Spec& spec, Role role, const Tally& own, const Outcome& client,
                    const Outcome& listener) {
  const auto& [mine, theirs] =
      role == Role::client ? std::tie(client, listener) : std::tie(listener, client);
  Measurement measurement{.spec = spec,
                          .figures = {.messages = client.messages,
                                      .completions = own.completions,
                                      .events = own.events,
                                      .seconds = static_cast<double>(client.nanoseconds) / 1e9,
                                      .cpu_percent = mine.cpu_permille / 10.0,
                                      .peer_cpu_percent = theirs.cpu_permille / 10.0,
                                      .samples = own.latencies.histogram.count()},
                          .faults = mine.faults};
  Faults remote = theirs.faults;
  if (!remote.first_failure.empty()) remote.first_failure.insert(0, "at the peer, ");
  measurement.faults.add(remote);

  Figures& figures = measurement.figures;
  if (figures.samples > 0) {
    const Latencies& latencies = own.latencies;
    // The middle of a bucket may lie just outside the exact extremes.
    const auto percentile = [&latencies](double percent) {
      return in_microseconds(
          std::clamp(latencies.histogram.percentile(percent), latencies.least, latencies.most));
    };
    figures.min_us = in_microseconds(latencies.least);
    figures.avg_us = in_microseconds(latencies.sum) / static_cast<double>(figures.samples);
    figures.max_us = in_microseconds(latencies.most);
    figures.p50_us = percentile(50);
    figures.p99_us = percentile(99);
    figures.p999_us = percentile(99.9);
  }
  return measurement;
}

Figures total_of(std::span<const Figures> parts) {
  Figures total;
  double sum_us = 0;
  for (const Figures& part : parts) {
    total.messages += part.messages;
    total.completions += part.completions;
    total.events += part.events;
    total.cpu_percent += part.cpu_percent;
    total.peer_cpu_percent += part.peer_cpu_percent;
    for (const auto worst : {&Figures::seconds, &Figures::max_us, &Figures::p50_us,
                             &Figures::p99_us, &Figures::p999_us}) {
      total.*worst = std::max(total.*worst, part.*worst);
    }
    if (part.samples == 0) continue;
    total.min_us = total.samples == 0 ? part.min_us : std::min(total.min_us, part.min_us);
    total.samples += part.samples;
    sum_us += part.avg_us * static_cast<double>(part.samples);
    total.avg_us = sum_us / static_cast<double>(total.samples);
  }
  return total;
}

void Findings::add(const Measurement& measurement, std::string subject) {
  constexpr std::array subjects{"cqrt-busy", "cqrt-event", "cqrt"};
  if (subject.empty()) subject = subjects.at(static_cast<std::size_t>(measurement.spec.waiting));
  auto row = std::find_if(rows_.begin(), rows_.end(), [&](const Row& each) {
    return each.spec == measurement.spec && each.subject == subject;
  });
  if (row == rows_.end()) row = rows_.insert(row, {measurement.spec, subject});
  row->samples.push_back(sample_of(measurement));
  seconds_.push_back(measurement.figures.seconds);
}

Report Findings::report() const {
  Report report;
  if (!seconds_.empty()) report.seconds = Summary::of(seconds_).median;
  for (const Row& row : rows_) {
    const Section wanted = section_for(row.spec);
    auto section =
        std::find_if(report.sections.begin(), report.sections.end(),
                     [&](const Section& each) { return each.scenario == wanted.scenario; });
    if (section == report.sections.end()) section = report.sections.insert(section, wanted);
    section->results.push_back(
        Result::of("size=" + std::to_string(row.spec.size), row.subject, row.samples));
    report.repeats = std::max(report.repeats, section->results.back().repeats);
  }
  return report;
}

}  // namespace cqrt::bench::remote

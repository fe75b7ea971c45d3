#pragma once

// What one measurement found, and its way into the Report that every benchmark prints.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/measure/result.h"
#include "benchmarks/remote/spec.h"
#include "benchmarks/remote/tally.h"
#include "benchmarks/remote/wire.h"

namespace cqrt::bench::remote {

/// Plain bytes, so that MPI can carry them.
struct Figures {
  std::uint64_t messages = 0;
  std::uint64_t completions = 0;
  std::uint64_t events = 0;
  double seconds = 0;
  double cpu_percent = 0;
  double peer_cpu_percent = 0;
  std::uint64_t samples = 0;  ///< Of latency.
  double min_us = 0;
  double avg_us = 0;
  double max_us = 0;
  double p50_us = 0;
  double p99_us = 0;
  double p999_us = 0;
};

struct Measurement {
  Spec spec{};
  Figures figures{};
  Faults faults{};  ///< Of both ends.
  std::vector<unsigned> cpus{};
  std::optional<bool> in_place{};  ///< At this end, if it asked for entries.
};

/// What this end tells the other.
Outcome outcome_of(const Tally& tally, double cpu_percent);
Measurement combine(const Spec& spec, Role role, const Tally& own, const Outcome& client,
                    const Outcome& listener);

/// Of measurements that started together: counts and CPU add up, the time is the longest, and
/// each percentile is the worst.
Figures total_of(std::span<const Figures> parts);

/// Gathers repeats into results, in the order of their first appearance.
class Findings {
 public:
  /// `subject` defaults to the name that `cqrt bench` has for the wait mode.
  void add(const Measurement& measurement, std::string subject = {});
  [[nodiscard]] bool empty() const { return rows_.empty(); }

  /// Leaves the device and the machine to the caller.
  [[nodiscard]] Report report() const;

 private:
  struct Row {
    Spec spec;
    std::string subject;
    std::vector<Sample> samples{};
  };
  std::vector<Row> rows_;
  std::vector<double> seconds_;
};

}  // namespace cqrt::bench::remote

#pragma once

// What a benchmark finds: a Sample from each repeat, a Result for each case and subject, and the
// Report that the outputs print.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "benchmarks/measure/histogram.h"
#include "benchmarks/measure/interval.h"

namespace cqrt::bench {

/// The names of figures, as in the JSON. The outputs also show a figure that is not listed here.
namespace figure {
inline constexpr const char* mpps = "mpps";
inline constexpr const char* p50_us = "p50_us";
inline constexpr const char* p99_us = "p99_us";
inline constexpr const char* p999_us = "p999_us";
inline constexpr const char* cpu_percent = "cpu_percent";
inline constexpr const char* completions = "completions";
inline constexpr const char* events = "events";
inline constexpr const char* ack_calls = "ack_calls";
inline constexpr const char* samples = "samples";
inline constexpr const char* snapshots = "snapshots";
inline constexpr const char* generator_late_p99_us = "generator_late_p99_us";
inline constexpr const char* queues_per_second = "queues_per_second";
inline constexpr const char* bytes_per_queue = "bytes_per_queue";
inline constexpr const char* open_us_per_queue = "open_us_per_queue";
inline constexpr const char* open_seconds = "open_seconds";
inline constexpr const char* total_mib = "total_mib";
inline constexpr const char* reached_ms = "reached_ms";  ///< Infinite for never.
inline constexpr const char* moves = "moves";
inline constexpr const char* trips_per_cpu_second = "trips_per_cpu_second";
inline constexpr const char* posts_per_request = "posts_per_request";
inline constexpr const char* entries_per_request = "entries_per_request";
inline constexpr const char* allocations = "allocations";
inline constexpr const char* clients_idle_percent = "clients_idle_percent";
inline constexpr const char* bytes_per_endpoint = "bytes_per_endpoint";
inline constexpr const char* open_us_per_endpoint = "open_us_per_endpoint";
inline constexpr const char* close_us_per_endpoint = "close_us_per_endpoint";
inline constexpr const char* in_place = "in_place";  ///< 1, or 0 for entries that were copies.
}  // namespace figure

/// What went wrong. Faults add up over the repeats, since a median would hide a rare one.
struct Faults {
  std::uint64_t lost = 0;
  std::uint64_t duplicated = 0;
  std::uint64_t failed = 0;  ///< Completions with an error status, and calls that failed.
  std::string first_failure{};

  void add(const Faults& other);
  [[nodiscard]] bool any() const { return lost + duplicated + failed > 0; }
};

/// One measurement. A figure that does not apply is left out.
struct Sample {
  std::map<std::string, double> figures{};
  Faults faults{};
  std::vector<std::string> notes{};  ///< What a reader must know to judge the figures.

  /// Adds the percentiles, unless the histogram is empty.
  void set_latency(const Histogram& latency);
};

/// One figure over the repeats.
struct Summary {
  double median = 0;
  double min = 0;
  double max = 0;
  std::vector<double> each{};  ///< In the order of the repeats.

  /// `values` must not be empty.
  static Summary of(std::vector<double> values);
  /// The range from `min` to `max`, as a share of the median. Empty if the median is zero.
  [[nodiscard]] std::optional<double> spread_percent() const;
};

struct Result {
  std::string case_name{};
  std::string subject{};
  std::map<std::string, Summary> figures{};
  unsigned repeats = 0;
  Faults faults{};
  std::vector<std::string> notes{};
  std::string skipped{};  ///< The reason, if it did not run.

  static Result of(std::string case_name, std::string subject, std::span<const Sample> samples);
  /// Null if it lacks the figure.
  [[nodiscard]] const Summary* summary(const std::string& figure) const;
  [[nodiscard]] std::optional<double> median(const std::string& figure) const;
};

/// The results of one scenario.
struct Section {
  std::string scenario{};
  std::string question{};
  std::string headline{};  ///< The figure whose spread the tables show.
  std::vector<Result> results{};
};

enum class Finding { held, unclear, missed };

/// How one target came out.
struct Verdict {
  std::string scenario{};
  std::string case_name{};
  std::string measure{};  ///< Such as "cqrt / raw, mpps".
  double value = 0;       ///< Not finite if it is a ratio to zero.
  double bound = 0;
  bool at_most = false;  ///< Else at least.
  Interval interval{};

  /// Whether `value` is on the right side of the bound, whatever the noise.
  [[nodiscard]] bool held() const;
  /// Unclear unless the whole interval is on one side.
  [[nodiscard]] Finding finding() const;
};

struct Report {
  std::string device{};
  std::string device_note{};  ///< What figures from this device do not show, if anything.
  std::string machine{};
  double seconds = 0;
  unsigned repeats = 0;
  std::uint64_t seed = 0;
  std::vector<Section> sections{};
  std::vector<Verdict> targets{};

  [[nodiscard]] const Section* find(const std::string& scenario) const;
};

}  // namespace cqrt::bench

#pragma once

// The flags of the benchmarks between hosts, and the measurements that they ask for.

#include <optional>
#include <string>
#include <vector>

#include "benchmarks/command_line/option.h"
#include "benchmarks/options.h"
#include "benchmarks/remote/spec.h"

namespace cqrt::bench::remote {

/// What to measure. The client chooses, and the listener follows.
struct TestOptions {
  std::vector<std::string> sizes{};
  bool all_sizes = false;
  std::optional<unsigned> iterations{};
  std::optional<double> duration{};
  std::optional<unsigned> qps{};
  std::optional<unsigned> cores{};
  std::optional<unsigned> tx_depth{};
  std::optional<unsigned> rx_depth{};
  std::optional<unsigned> post_list{};
  std::optional<unsigned> signal_interval{};
  std::optional<unsigned> inline_size{};
  std::optional<unsigned> reads_in_flight{};
  std::optional<unsigned> tos{};
  bool events = false;
  bool adaptive = false;

  bool operator==(const TestOptions&) const = default;
};

struct LimitOptions {
  std::optional<unsigned> qps{};
  std::optional<unsigned> memory_mib{};
  std::optional<unsigned> seconds{};

  bool operator==(const LimitOptions&) const = default;
};

/// What `cqrt bench` takes for two hosts, beside its bench::Options.
struct HostOptions {
  bool listen = false;
  std::string connect{};
  std::string bind{};
  std::optional<unsigned> port{};
  std::optional<double> timeout{};
  bool entries = false;
  bool forever = false;
  LimitOptions limits{};
  TestOptions test{};

  bool operator==(const HostOptions&) const = default;
  [[nodiscard]] bool given() const { return *this != HostOptions{}; }
};

/// The flags point into the options.
std::vector<command_line::Option> flags_of(TestOptions& options);
std::vector<command_line::Option> flags_of(HostOptions& options);

std::string list_tests();

/// Every measurement, in order, with the repeats interleaved and perftest's defaults filled in.
/// Of `common` it reads the scenarios, seconds and repeats. Throws std::invalid_argument.
std::vector<Spec> plan_measurements(const Options& common, const TestOptions& test);

/// Throws std::invalid_argument for a flag that the chosen end would ignore.
void check_usage(const Options& common, const HostOptions& options);

}  // namespace cqrt::bench::remote

#include "benchmarks/targets.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>

namespace cqrt::bench {
namespace {

enum class Compare {
  alone,
  ratio,
  difference,
  nanoseconds_apart,  ///< Of two rates in Mpps: the difference in time for one message.
};

struct Operand {
  std::string_view case_name{};
  std::string_view subject{};
};

struct Bound {
  double value;
  bool at_most;
};
constexpr Bound at_most(double value) { return {value, true}; }
constexpr Bound at_least(double value) { return {value, false}; }

struct Target {
  const char* scenario;
  const char* figure;
  Operand first;
  Compare compare;
  Operand second;
  Bound bound;
};

using enum Compare;
using namespace figure;

// clang-format off
constexpr auto targets = std::to_array<Target>({
    {"rate", mpps, {"depth=128", "cqrt"}, ratio, {"depth=128", "raw"}, at_least(0.97)},
    {"rate", mpps, {"depth=1", "cqrt"}, nanoseconds_apart, {"depth=1", "raw"}, at_most(30)},
    {"entries", mpps, {"depth=128", "cqrt-entries"}, ratio, {"depth=128", "raw-entries"},
     at_least(0.95)},
    {"pool", mpps, {"work=0", "cqrt-pool"}, ratio, {"work=0", "raw"}, at_least(0.9)},
    {"pool", cpu_percent, {"work=0", "cqrt-pool"}, ratio, {"work=0", "raw"}, at_most(1.15)},
    {"pool", mpps, {"each", "cqrt-pool"}, ratio, {"each", "raw"}, at_least(0.9)},
    {"pool", cpu_percent, {"each", "cqrt-pool"}, ratio, {"each", "raw"}, at_most(1.15)},
    {"slow", mpps, {"core", "cqrt-timed"}, ratio, {"core", "cqrt"}, at_least(0.98)},
    {"slow", mpps, {"pool", "cqrt-timed"}, ratio, {"pool", "cqrt"}, at_least(0.98)},
    {"latency", p50_us, {"gap=10us", "cqrt"}, difference, {"gap=10us", "raw"}, at_most(0.2)},
    {"latency", p50_us, {"gap=10us", "cqrt"}, ratio, {"gap=10us", "manpage"}, at_most(0.2)},
    {"latency", p50_us, {"gap=10us", "cqrt-pool"}, difference, {"gap=10us", "raw"}, at_most(0.3)},
    {"latency", cpu_percent, {"gap=100us", "cqrt-pool"}, alone, {}, at_most(110)},
    {"latency", cpu_percent, {"gap=5ms", "cqrt"}, ratio, {"gap=5ms", "manpage"}, at_most(1.15)},
    {"latency", p50_us, {"gap=5ms", "cqrt"}, ratio, {"gap=5ms", "manpage"}, at_most(1.2)},
    {"latency", cpu_percent, {"gap=5ms", "cqrt-pool"}, ratio, {"gap=5ms", "manpage"}, at_most(3)},
    {"idle", cpu_percent, {"queues=1000", "cqrt"}, alone, {}, at_most(0.1)},
    {"idle", cpu_percent, {"queues=1000", "cqrt-pool"}, alone, {}, at_most(0.1)},
    {"queues", mpps, {"total=16", "cqrt"}, ratio, {"total=16", "sweep"}, at_least(0.95)},
    {"queues", mpps, {"total=10000", "cqrt"}, ratio, {"total=10000", "manpage"}, at_least(0.9)},
    {"queues", mpps, {"total=10000", "cqrt"}, ratio, {"total=10000", "sweep"}, at_least(5)},
    {"fair", p99_us, {"beside-hot", "cqrt-busy"}, difference, {"alone", "cqrt-busy"}, at_most(20)},
    {"wait", p50_us, {"waiters=1", "cqrt-direct"}, ratio, {"waiters=1", "thread-per-cq"},
     at_most(1.1)},
    {"wait", cpu_percent, {"waiters=1", "cqrt-direct"}, ratio, {"waiters=1", "thread-per-cq"},
     at_most(1.5)},
    {"wait", p99_us, {"waiters=1000", "cqrt"}, ratio, {"waiters=1000", "thread-per-cq"},
     at_most(3)},
    {"wait", cpu_percent, {"waiters=1000", "cqrt"}, ratio, {"waiters=1000", "thread-per-cq"},
     at_most(3)},
    {"cores", mpps, {"n=2", "cqrt"}, ratio, {"n=2", "raw"}, at_least(0.97)},
    {"skew", mpps, {"one-core", "cqrt-movable"}, ratio, {"one-core", "placed"}, at_least(0.9)},
    {"skew", reached_ms, {"one-core", "cqrt-movable"}, alone, {}, at_most(20)},
    {"skew", mpps, {"even", "cqrt-movable"}, ratio, {"even", "placed"}, at_least(0.97)},
    {"forkjoin", mpps, {"workers=2", "cqrt-pool"}, ratio, {"workers=1", "cqrt-pool"},
     at_least(1.7)},
    {"crowded", trips_per_cpu_second, {"worker", "cqrt"}, ratio, {"worker", "cqrt-event"},
     at_least(0.7)},
    {"crowded", trips_per_cpu_second, {"waiter", "cqrt"}, ratio, {"waiter", "cqrt-event"},
     at_least(0.7)},
    {"ops", mpps, {"depth=128", "cqrt-ops"}, ratio, {"depth=128", "raw-each"}, at_least(1.5)},
    {"ops", mpps, {"depth=128", "cqrt-coro"}, ratio, {"depth=128", "raw-each"}, at_least(1.2)},
    {"ops", posts_per_request, {"depth=128", "cqrt-ops"}, alone, {}, at_most(1.0 / 8)},
    {"ops", entries_per_request, {"depth=128", "cqrt-ops"}, alone, {}, at_most(1.0 / 8)},
    {"ops", allocations, {"depth=128", "cqrt-ops"}, alone, {}, at_most(0)},
    {"ops", posts_per_request, {"depth=128", "cqrt-coro"}, alone, {}, at_most(1.0 / 8)},
    {"ops", entries_per_request, {"depth=128", "cqrt-coro"}, alone, {}, at_most(1.0 / 8)},
    {"ops", allocations, {"depth=128", "cqrt-coro"}, alone, {}, at_most(0)},
    {"ops", mpps, {"depth=1", "cqrt-ops"}, nanoseconds_apart, {"depth=1", "raw-each"},
     at_most(40)},
    {"ops", allocations, {"depth=1", "cqrt-ops"}, alone, {}, at_most(0)},
    {"ops", mpps, {"depth=1", "cqrt-coro"}, nanoseconds_apart, {"depth=1", "raw-each"},
     at_most(40)},
    {"ops", allocations, {"depth=1", "cqrt-coro"}, alone, {}, at_most(0)},
    {"rpc", mpps, {"clients=16", "cqrt"}, ratio, {"clients=16", "raw"}, at_least(0.9)},
    {"rpc", allocations, {"clients=16", "cqrt"}, alone, {}, at_most(0)},
    {"rpc", mpps, {"clients=4000", "cqrt"}, ratio, {"clients=4000", "raw"}, at_least(0.9)},
    {"rpc", allocations, {"clients=4000", "cqrt"}, alone, {}, at_most(0)},
    {"memory", bytes_per_queue, {"queues=10000", "cqrt"}, alone, {}, at_most(1024)},
    {"memory", bytes_per_queue, {"queues=10000", "cqrt-pool"}, alone, {}, at_most(1024)},
    // Ten times the queues: anything quadratic would make each cost ten times as much.
    {"memory", bytes_per_queue, {"queues=100000", "cqrt"}, ratio, {"queues=10000", "cqrt"},
     at_most(1.25)},
    {"memory", open_us_per_queue, {"queues=100000", "cqrt"}, ratio, {"queues=10000", "cqrt"},
     at_most(2)},
    {"endpoints", bytes_per_endpoint, {"endpoints=5000", "cqrt-srq"}, alone, {}, at_most(1024)},
    {"endpoints", bytes_per_endpoint, {"endpoints=50000", "cqrt-srq"}, alone, {}, at_most(1024)},
    {"endpoints", open_us_per_endpoint, {"endpoints=50000", "cqrt-srq"}, ratio,
     {"endpoints=5000", "cqrt-srq"}, at_most(2)},
    {"endpoints", close_us_per_endpoint, {"endpoints=50000", "cqrt-srq"}, ratio,
     {"endpoints=5000", "cqrt-srq"}, at_most(2)},
    {"endpoints", bytes_per_endpoint, {"endpoints=5000", "cqrt-own"}, alone, {}, at_most(1024)},
    {"endpoints", bytes_per_endpoint, {"endpoints=50000", "cqrt-own"}, alone, {}, at_most(1024)},
    {"endpoints", open_us_per_endpoint, {"endpoints=50000", "cqrt-own"}, ratio,
     {"endpoints=5000", "cqrt-own"}, at_most(2)},
    {"endpoints", close_us_per_endpoint, {"endpoints=50000", "cqrt-own"}, ratio,
     {"endpoints=5000", "cqrt-own"}, at_most(2)},
});
// clang-format on

const Summary* summary_of(const Section& section, Operand operand, const char* figure) {
  for (const Result& result : section.results) {
    if (result.case_name == operand.case_name && result.subject == operand.subject) {
      return result.summary(figure);
    }
  }
  return nullptr;
}

double compared(double first, Compare compare, double second) {
  if (compare == ratio) return first / second;
  if (compare == difference) return first - second;
  return 1000 / first - 1000 / second;
}

struct Estimate {
  double value;
  Interval interval{};
};

/// For figures that cannot be paired: the worst and the best that their own intervals allow.
Estimate compare_unpaired(const Summary& first, Compare compare, const Summary& second) {
  const double value = compared(first.median, compare, second.median);
  if (first.each.size() < 2 || second.each.size() < 2) return {value};
  const Interval ours = interval_of(first.each, Scale::amount);
  const Interval theirs = interval_of(second.each, Scale::amount);
  const double one_end = compared(ours.low, compare, theirs.high);
  const double other_end = compared(ours.high, compare, theirs.low);
  if (std::isnan(one_end) || std::isnan(other_end)) return {value};
  return {value, {std::min(one_end, other_end), std::max(one_end, other_end)}};
}

/// Compares within each repeat. On a machine with fast and slow spells, the two subjects' own
/// medians can come from different spells.
std::optional<Estimate> estimate_of(const Target& target, const Section& section) {
  const Summary* first = summary_of(section, target.first, target.figure);
  if (first == nullptr) return std::nullopt;
  if (target.compare == alone) {
    return Estimate{first->median, interval_of(first->each, Scale::amount)};
  }
  const Summary* second = summary_of(section, target.second, target.figure);
  if (second == nullptr) return std::nullopt;
  // A repeat that lacks the figure, or a subject that stopped early, leaves nothing to pair by.
  if (first->each.size() != second->each.size()) {
    return compare_unpaired(*first, target.compare, *second);
  }
  std::vector<double> values;
  for (std::size_t repeat = 0; repeat < first->each.size(); ++repeat) {
    values.push_back(compared(first->each[repeat], target.compare, second->each[repeat]));
    if (std::isnan(values.back())) return Estimate{values.back()};  // It has no place in an order.
  }
  return Estimate{Summary::of(values).median,
                  interval_of(values, target.compare == ratio ? Scale::ratio : Scale::difference)};
}

/// The targets of `idle` are for a daemon that nobody watches, since each reader wakes it.
bool is_watched_idleness(const Target& target, const Section& section) {
  return std::string_view(target.scenario) == "idle" &&
         summary_of(section, target.first, snapshots) != nullptr;
}

std::string describe(const Target& target) {
  std::string text = target.compare == nanoseconds_apart ? "ns a message" : target.figure;
  text.append(" of ").append(target.first.subject);
  if (target.compare == alone) return text;
  const bool same_case = target.first.case_name == target.second.case_name;
  return text.append(target.compare == ratio ? " / " : " - ")
      .append(same_case ? target.second.subject : target.second.case_name);
}

}  // namespace

std::vector<Verdict> judge_targets(const Report& report) {
  std::vector<Verdict> verdicts;
  for (const Target& target : targets) {
    const Section* section = report.find(target.scenario);
    const std::optional<Estimate> found = section ? estimate_of(target, *section) : std::nullopt;
    if (!found || is_watched_idleness(target, *section)) continue;
    verdicts.push_back({.scenario = target.scenario,
                        .case_name = std::string(target.first.case_name),
                        .measure = describe(target),
                        .value = found->value,
                        .bound = target.bound.value,
                        .at_most = target.bound.at_most,
                        .interval = found->interval});
  }
  return verdicts;
}

}  // namespace cqrt::bench

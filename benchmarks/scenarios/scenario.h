#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "benchmarks/measure/clock.h"
#include "benchmarks/measure/result.h"
#include "benchmarks/scenarios/testbed.h"

namespace cqrt::bench {

/// One measurement: one subject in one case, once.
struct Trial {
  const Testbed& testbed;
  std::string subject;
  std::string case_name;
  std::uint64_t value = 0;  ///< The case's: a count or nanoseconds, or zero if it is a word.
  Duration length{};
  std::uint64_t seed = 0;
  Duration patience{};  ///< How long nothing may arrive before what is missing counts as lost.
  bool read_stats = false;

  [[nodiscard]] Duration warm_up() const {
    return std::min<Duration>(length / 10, std::chrono::milliseconds(100));
  }
};

/// What the cases of a scenario vary. A case is named KEY=VALUE, or is one of the scenario's usual
/// cases that is a plain word.
struct Parameter {
  enum class Kind { count, queues, cores, time, word };

  std::string key{};
  Kind kind = Kind::count;
  std::uint64_t min = 0;
  std::uint64_t max = 0;
};

struct Scenario {
  std::string name;
  std::string question;
  std::string headline;  ///< The figure that answers the question.
  Parameter parameter;
  std::vector<std::string> cases;  ///< The usual ones.
  std::vector<std::string> subjects;
  /// Throws Skip if the machine cannot run the trial.
  Sample (*measure)(const Trial&);
};

/// In the order of a tour.
const std::vector<Scenario>& all_scenarios();

// throughput.cc
Sample measure_rate(const Trial& trial);
Sample measure_entries(const Trial& trial);
Sample measure_acks(const Trial& trial);
Sample measure_pool(const Trial& trial);
Sample measure_slow(const Trial& trial);
Sample measure_queues(const Trial& trial);
Sample measure_cores(const Trial& trial);
// latency.cc
Sample measure_latency(const Trial& trial);
Sample measure_fair(const Trial& trial);
Sample measure_wait(const Trial& trial);
// skew.cc, forkjoin.cc and crowded.cc
Sample measure_skew(const Trial& trial);
Sample measure_forkjoin(const Trial& trial);
Sample measure_crowded(const Trial& trial);
// ops.cc, rpc.cc and endpoints.cc
Sample measure_ops(const Trial& trial);
Sample measure_rpc(const Trial& trial);
Sample measure_endpoints(const Trial& trial);
// footprint.cc
Sample measure_idle(const Trial& trial);
Sample measure_churn(const Trial& trial);
Sample measure_memory(const Trial& trial);

}  // namespace cqrt::bench

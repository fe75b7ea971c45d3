#pragma once

#include <cqrt/config.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "benchmarks/measure/result.h"

namespace cqrt::bench {

/// The device, CPUs and settings of one measurement. They are the same for every subject.
struct Setup {
  ibv_context* context = nullptr;
  Config config{};               ///< Has no `cores`. A baseline polls `budget` entries at a time.
  std::vector<unsigned> cpus{};  ///< A core, or a baseline's loop, on each.
  std::vector<unsigned> workers{};   ///< The CPUs where other threads take the completions, if any.
  std::optional<unsigned> vector{};  ///< Only if the config names one.

  /// For threads that block until they have completions.
  [[nodiscard]] unsigned waiter_cpu() const { return (workers.empty() ? cpus : workers).front(); }
  [[nodiscard]] bool has_worker_on(unsigned cpu) const {
    return std::find(workers.begin(), workers.end(), cpu) != workers.end();
  }
};

/// Something that brings the completions of CQs to their flows: cqrt, or a baseline.
///
/// Thread: one owner. Lifetime: destroy the QPs first, and the flows afterwards.
template <class F>
class Subject {
 public:
  Subject() = default;
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  virtual ~Subject() = default;

  /// A new CQ for `flow`, served on the CPU with that index in the Setup. Only before `start`.
  virtual ibv_cq* add(F& flow, unsigned core) = 0;
  virtual void start() = 0;
  /// Once all is handled: returns when no poll still holds an entry, so that QPs may be destroyed.
  virtual void leave_polls() {}
  /// No handler runs afterwards. Adds the subject's event counts and failures to `sample`.
  virtual void close(Sample& sample) = 0;
};

inline void count_events(Sample& sample, std::uint64_t events, std::uint64_t ack_calls) {
  sample.figures[figure::events] += static_cast<double>(events);
  sample.figures[figure::ack_calls] += static_cast<double>(ack_calls);
}

/// What the requests took of the device, which chains and selective signalling lower.
inline void count_per_request(Sample& sample, std::uint64_t requests, std::uint64_t post_calls,
                              std::uint64_t entries) {
  if (requests == 0) return;
  const auto all = static_cast<double>(requests);
  sample.figures[figure::posts_per_request] = static_cast<double>(post_calls) / all;
  sample.figures[figure::entries_per_request] = static_cast<double>(entries) / all;
}

/// Does nothing if `failure` is empty.
inline void count_failure(Sample& sample, const std::string& failure) {
  if (!failure.empty()) sample.faults.add({.failed = 1, .first_failure = failure});
}

}  // namespace cqrt::bench

#pragma once

#include <cqrt/connections.h>

#include <cstdint>
#include <mutex>
#include <string>

#include "benchmarks/subjects/subject.h"

namespace cqrt::bench {

/// A runtime with one core and no workers, and the SharedQueues on it. All callbacks run on the
/// core's thread, so they need no lock among themselves.
///
/// Thread: one owner, except for `fail`. Lifetime: the destructor waits until every endpoint has
/// closed. The PD, and all that the callbacks use, must outlive it.
class CqrtEndpoints {
 public:
  CqrtEndpoints(const Setup& setup, ibv_pd* pd);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] const SharedQueues& queues() const { return queues_; }

  /// Options that create and destroy a QP, with room for so much inline data.
  [[nodiscard]] EndpointOptions options(unsigned inline_bytes = 0) const;

  /// Keeps the first failure for `close`.
  void fail(const std::string& text);
  /// Closes every endpoint at once, and waits. Adds the event counts and failures to `sample`, and
  /// returns how many entries were polled from the CQs.
  std::uint64_t close(Sample& sample);

 private:
  ibv_pd* pd_;
  std::mutex mutex_;
  std::string failure_;
  Runtime runtime_;
  Device device_;
  SharedQueues queues_;
};

}  // namespace cqrt::bench

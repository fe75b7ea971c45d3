#pragma once

#include <cqrt/error.h>

#include <atomic>

#include "cli/soak/stage.h"

namespace cqrt::soak {

/// The reference for "reported once, to the queues that it concerns", for one queue.
///
/// Thread: `hear` from one at a time; the rest from any.
class ErrorLedger {
 public:
  explicit ErrorLedger(const Stage& stage) : stage_(stage) {}

  /// Enters a call of `on_error`. Returns false if no fault explains it, or it is a repeat.
  bool hear(int code);
  /// The name of a lasting fault that the queue must hear of and has not, or null.
  [[nodiscard]] const char* owed() const;
  [[nodiscard]] bool heard_overrun() const { return overruns_heard_ != 0; }
  [[nodiscard]] unsigned qp_failures_heard() const { return qp_failures_heard_; }

  // As on the Stage, each is set before the act.
  std::atomic<bool> may_overrun = false;
  std::atomic<bool> overran = false;  ///< For certain.
  std::atomic<unsigned> failed_qps = 0;
  std::atomic<unsigned> unreported_throws = 0;

 private:
  const Stage& stage_;
  std::atomic<unsigned> overruns_heard_ = 0;
  std::atomic<unsigned> deaths_heard_ = 0;
  std::atomic<unsigned> qp_failures_heard_ = 0;
  unsigned failed_calls_heard_ = 0;
};

}  // namespace cqrt::soak

#pragma once

#include <string>

#include "benchmarks/scenarios/scenario.h"

namespace cqrt::bench {

/// Waits while a subject works. If the trial asks for it and the subject is cqrt, it reads the
/// statistics ten times a second meanwhile, as `cqrt top --interval 0.1` does.
class Onlooker {
 public:
  explicit Onlooker(const Trial& trial);

  /// Throws Error if a snapshot does not come.
  void wait(Duration length);
  /// Adds how many snapshots it has read, if it reads any.
  void count_into(Sample& sample) const;

 private:
  Duration patience_;
  std::string socket_;  // Empty if it reads none.
  Time next_read_ = Clock::now();
  unsigned snapshots_ = 0;
};

}  // namespace cqrt::bench

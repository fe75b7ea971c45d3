#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "cli/soak/dice.h"
#include "cli/soak/fault.h"

namespace cqrt::soak {

/// Up to three kinds of fault for one episode. They are chosen before it starts, since some decide
/// what device it needs.
///
/// Thread: a plain value.
class FaultPlan {
 public:
  FaultPlan(bool on_soft, bool for_server, Dice dice);

  /// In the order in which they strike.
  [[nodiscard]] const std::vector<Fault>& faults() const { return faults_; }
  [[nodiscard]] bool has(Fault fault) const { return std::ranges::count(faults_, fault) != 0; }
  [[nodiscard]] bool needs_own_device() const;
  [[nodiscard]] std::string describe() const;

 private:
  std::vector<Fault> faults_;
};

}  // namespace cqrt::soak

#pragma once

#include <cqrt/runtime.h>

#include <thread>

#include "cli/soak/dice.h"
#include "cli/soak/report.h"

namespace cqrt::soak {

/// Gives a runtime new settings about a hundred times a second, and reads its statistics, from
/// construction to destruction.
class Meddler {
 public:
  /// `config` is the one that the runtime was started with.
  Meddler(Runtime& runtime, Config config, Dice dice, Tally& tally);

 private:
  std::jthread thread_;
};

}  // namespace cqrt::soak

#pragma once

#include <cqrt/runtime.h>

#include <optional>

#include "cli/soak/adapter.h"
#include "cli/soak/fault_plan.h"
#include "cli/soak/pulse.h"
#include "cli/soak/report.h"
#include "cli/soak/soak.h"

namespace cqrt::soak {

/// What a driver gives an episode.
struct Setting {
  const Options& options;
  Runtime& runtime;
  Adapter& adapter;
  const FaultPlan& plan;
  Tally& tally;
  Pulse& pulse;
  std::optional<unsigned> spare_core;
  bool may_refuse_destroys;  ///< The destroy of a CQ may be made to fail, as by a QP that uses it.
  bool may_hang_for_long;    ///< For as long as an Endpoint's limit, which is seconds.
};

}  // namespace cqrt::soak

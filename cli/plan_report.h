#pragma once

#include <cqrt/config.h>

#include <string>
#include <vector>

#include "affinity/interrupts.h"
#include "affinity/topology.h"
#include "cli/command.h"
#include "runtime/config/plan.h"

namespace cqrt::cli {

struct DeviceVectors {
  std::string device{};
  std::vector<affinity::VectorRoute> routes{};  ///< Of each of its vectors.
  std::vector<unsigned> chosen{};               ///< For each core.
};

/// A config planned for a machine.
struct PlanReport {
  affinity::Topology topology{};
  Config config{};
  detail::Plan plan{};
  std::vector<DeviceVectors> vectors{};  ///< Only for devices that could be opened.
};

struct PlanRequest {
  std::string config_file{};
  std::string section{};
  std::string topology{};  ///< Empty for this machine.

  /// `--config` and `--section`.
  std::vector<Option> config_options();
};

enum class Claims : bool { ignored, avoided };

/// Throws UsageError for a faulty config or topology.
PlanReport make_report(const PlanRequest& request, Claims claims);

}  // namespace cqrt::cli

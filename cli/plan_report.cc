#include "cli/plan_report.h"

#include <cqrt/error.h>
#include <fmt/format.h>

#include <algorithm>

#include "affinity/claims.h"
#include "affinity/discovery.h"
#include "runtime/base/text.h"
#include "runtime/config/allowed_cpus.h"
#include "runtime/config/placement.h"
#include "runtime/config/planner.h"
#include "runtime/config/reader.h"
#include "runtime/device/open.h"

namespace cqrt::cli {
namespace {

Config load(const PlanRequest& request, const affinity::Topology& topology) {
  if (request.config_file.empty()) {
    if (!request.section.empty()) throw UsageError("--section needs --config FILE as well");
    return {};
  }
  try {
    return detail::read_config(detail::read_config_file(request.config_file), request.section,
                               &topology);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

/// The devices that the config names; if it names none, the daemon may use any.
std::vector<std::string> devices_in_use(const PlanReport& report) {
  std::vector<std::string> names;
  for (const detail::CorePlan& core : report.plan.cores) {
    if (!core.device.empty() && std::count(names.begin(), names.end(), core.device) == 0) {
      names.push_back(core.device);
    }
  }
  if (!names.empty()) return names;
  for (const affinity::Adapter& adapter : report.topology.adapters) names.push_back(adapter.name);
  return names;
}

void add_vectors(const std::string& device, PlanReport& report) {
  unsigned count = 1;
  try {
    // Only an open context tells how many vectors a device has.
    const auto context = detail::open_device(device).context;
    count = static_cast<unsigned>(std::max(context->num_comp_vectors, 1));
  } catch (const Error& error) {
    report.plan.warnings.push_back(
        fmt::format("{} cannot be opened ({}), so its vectors are unknown: see `cqrt doctor`",
                    detail::quote(device), error.code().message()));
    return;
  }
  const auto routes = affinity::read_vector_routes(report.topology, device, count);
  report.vectors.push_back(
      {device, routes,
       detail::plan_vectors(report.topology, report.config, report.plan, device, routes)});
}

}  // namespace

std::vector<Option> PlanRequest::config_options() {
  return {
      {"--config", "FILE", "A YAML config; without one, the defaults", &config_file},
      {"--section", "KEY", "Read only this top-level key of the file", &section},
  };
}

PlanReport make_report(const PlanRequest& request, Claims claims) {
  const bool local = request.topology.empty();
  PlanReport report;
  report.topology = local ? detail::read_host() : affinity::describe_machine(request.topology);
  report.config = load(request, report.topology);
  report.topology = detail::with_allowed_cpus(report.topology, report.config);
  if (local && claims == Claims::avoided) report.topology.claims = affinity::read_claims();
  report.plan = detail::make_plan(report.topology, report.config);
  if (local) {
    for (const std::string& device : devices_in_use(report)) add_vectors(device, report);
  }
  return report;
}

}  // namespace cqrt::cli

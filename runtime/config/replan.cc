#include "runtime/config/replan.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "runtime/config/faults.h"
#include "runtime/config/planner.h"
#include "runtime/config/validate.h"
#include "runtime/config/warnings.h"

namespace cqrt::detail {
namespace {

/// The keys that decide which threads there are and where, or that only the start acts on.
void check_fixed_keys(const Config& running, const Config& wanted, Faults& faults) {
  std::optional<std::size_t> entry;
  const auto check = [&](std::string_view key, bool same) {
    if (same) return;
    faults.add(wanted, {entry, key},
               fmt::format("'{}' differs from the running config, and cannot change without a "
                           "restart: put it back, or restart the daemon",
                           key));
  };
  check("device", wanted.device == running.device);
  check("stats_socket", wanted.stats_socket == running.stats_socket);
  check("allowed_cpus", wanted.allowed_cpus == running.allowed_cpus);
  check("cores",
        wanted.all_cores == running.all_cores && wanted.cores.size() == running.cores.size());
  for (std::size_t index = 0; index < std::min(wanted.cores.size(), running.cores.size());
       ++index) {
    entry = index;
    const CoreConfig& now = running.cores[index];
    const CoreConfig& next = wanted.cores[index];
    check("group", next.group == now.group);
    check("cpus", next.cpus == now.cpus);
    check("numa", next.numa == now.numa);
    check("near", next.near == now.near);
    check("count", next.cpus != now.cpus || cores_in(next) == cores_in(now));
    check("workers", next.workers.value_or(0) == now.workers.value_or(0));
    check("worker_cpus", next.worker_cpus == now.worker_cpus);
    check("pool", next.pool == now.pool);
    check("vector", next.vector == now.vector);
  }
}

}  // namespace

Plan replan(const affinity::Topology& topology, const Config& running, Plan plan,
            const Config& wanted) {
  Faults faults(wanted);
  validate(wanted, faults);
  check_fixed_keys(running, wanted, faults);
  faults.throw_if_any();

  auto core = plan.cores.begin();
  for (const CoreConfig& entry : wanted.cores) {
    for (std::size_t left = cores_in(entry); left != 0; --left) tune(*core++, wanted, entry);
  }
  for (; core != plan.cores.end(); ++core) tune(*core, wanted);
  plan.warnings = warnings_about(topology, wanted, plan);
  return plan;
}

}  // namespace cqrt::detail

#include "runtime/config/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>

#include "affinity/adapters.h"
#include "affinity/cpu_list.h"
#include "affinity/host.h"
#include "affinity/interrupts.h"
#include "affinity/memory.h"
#include "runtime/base/errors.h"
#include "runtime/config/planner.h"
#include "runtime/config/schema.h"

namespace cqrt::detail {

affinity::Host read_host() {
  try {
    return {};
  } catch (const std::system_error& error) {
    throw call_failed("the machine's topology", "hwloc_topology_load", error.code().value(),
                      "check that /sys is mounted, and any HWLOC_ environment variables");
  }
}

struct Placement::Machine {
  explicit Machine(Config wanted)
      : config(std::move(wanted)), plan(make_plan(host.topology(), config)) {}

  [[nodiscard]] bool has_several_nodes() const { return host.topology().nodes.size() > 1; }

  affinity::Host host = read_host();
  Config config;
  Plan plan;
};

Placement::Placement(const Config& config) : machine_(std::make_unique<Machine>(config)) {}

Placement::~Placement() = default;

const Plan& Placement::plan() const { return machine_->plan; }

void Placement::pin_this_thread(unsigned cpu) const {
  if (const std::error_code error = machine_->host.bind_this_thread({cpu})) {
    throw call_failed(
        fmt::format("CPU {}", cpu), "pinning a thread (sched_setaffinity)", error.value(),
        fmt::format("the kernel has the thread on {}: check that the CPU is still online and in "
                    "the cgroup's cpuset",
                    affinity::name_list("CPU", affinity::affinity_of_thread())));
  }
}

void Placement::unpin_this_thread() const noexcept {
  try {
    // If the cpuset has shrunk since, the kernel grants what is left of it, which will do.
    static_cast<void>(machine_->host.bind_this_thread(machine_->host.topology().allowed_cpus()));
  } catch (const std::bad_alloc&) {
    // The thread still works where it is.
  }
}

DevicePlacement Placement::place_device(const std::string& name, unsigned vectors) const {
  const affinity::Topology& topology = machine_->host.topology();
  DevicePlacement placement;
  std::vector<affinity::VectorRoute> routes(std::max(vectors, 1U));
  if (name != schema::soft_device) {
    // Read afresh: the device may be newer than the plan, and interrupts move.
    const std::vector<unsigned> home = topology.home_nodes(affinity::read_adapter(name));
    if (!home.empty()) placement.numa = home.front();
    routes = affinity::read_vector_routes(topology, name, std::max(vectors, 1U));
  }
  placement.vectors = plan_vectors(topology, machine_->config, machine_->plan, name, routes);
  return placement;
}

void Placement::with_memory_on(unsigned numa, const std::function<void()>& allocate) const {
  std::optional<affinity::PreferredNode> preference;
  if (machine_->has_several_nodes()) preference.emplace(numa);
  allocate();
}

std::shared_ptr<void> Placement::allocate_on(unsigned numa, std::size_t bytes) const noexcept {
  return affinity::allocate_pages(
      bytes, machine_->has_several_nodes() ? std::optional(numa) : std::nullopt);
}

}  // namespace cqrt::detail

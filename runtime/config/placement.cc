#include "runtime/config/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <new>
#include <set>

#include "affinity/adapters.h"
#include "affinity/claims.h"
#include "affinity/cpu_list.h"
#include "affinity/host.h"
#include "affinity/interrupts.h"
#include "affinity/memory.h"
#include "affinity/thread_mask.h"
#include "runtime/base/errors.h"
#include "runtime/config/allowed_cpus.h"
#include "runtime/config/planner.h"
#include "runtime/config/replan.h"
#include "runtime/config/schema.h"

namespace cqrt::detail {
namespace {

/// One for each CPU that has a core, and one for each that has a worker.
std::vector<affinity::Claim> claims_of(const Plan& plan) {
  std::set<unsigned> cores;
  std::set<unsigned> pools;
  std::set<unsigned> workers;
  for (const CorePlan& core : plan.cores) {
    cores.insert(core.cpu);
    if (pools.insert(core.pool).second) workers.insert(core.workers.begin(), core.workers.end());
  }
  std::vector<affinity::Claim> claims;
  claims.reserve(cores.size() + workers.size());
  for (const unsigned cpu : cores) claims.push_back({.cpu = cpu});
  for (const unsigned cpu : workers) claims.push_back({.cpu = cpu, .for_worker = true});
  return claims;
}

}  // namespace

affinity::Topology read_host() {
  try {
    return affinity::read_host();
  } catch (const std::system_error& error) {
    throw call_failed("the machine's topology", "reading it", error.code().value(),
                      "check that /sys is mounted");
  }
}

struct Placement::Machine {
  Machine(Config wanted, bool starts_threads)
      : config(std::move(wanted)), topology(with_allowed_cpus(read_host(), config)) {
    if (!starts_threads) {
      plan = make_plan(topology, config);
      return;
    }
    claims.emplace([this](std::vector<affinity::Claim> others) {
      topology.claims = std::move(others);
      plan = make_plan(topology, config);
      return claims_of(plan);
    });
  }

  [[nodiscard]] bool has_several_nodes() const { return topology.nodes.size() > 1; }

  Config config;
  affinity::Topology topology;
  Plan plan;
  std::optional<affinity::Claims> claims;
};

Placement::Placement(const Config& config, bool starts_threads)
    : machine_(std::make_unique<Machine>(config, starts_threads)) {}

Placement::~Placement() = default;

const Plan& Placement::plan() const { return machine_->plan; }

Plan Placement::replan(const Config& config) const {
  return detail::replan(machine_->topology, machine_->config, machine_->plan, config);
}

void pin_this_thread(unsigned cpu) {
  if (const std::error_code error = affinity::bind_thread({cpu})) {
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
    static_cast<void>(affinity::bind_thread(machine_->topology.allowed_cpus()));
  } catch (const std::bad_alloc&) {
    // The thread still works where it is.
  }
}

DevicePlacement Placement::place_device(const std::string& name, unsigned vectors) const {
  const affinity::Topology& topology = machine_->topology;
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

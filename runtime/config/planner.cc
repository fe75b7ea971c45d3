#include "runtime/config/planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include "affinity/cpu_picker.h"
#include "affinity/device_name.h"
#include "runtime/base/text.h"
#include "runtime/config/allowed_cpus.h"
#include "runtime/config/faults.h"
#include "runtime/config/validate.h"
#include "runtime/config/warnings.h"

namespace cqrt::detail {
namespace {

using affinity::Cpu;
using affinity::CpuPicker;
using affinity::Locality;
using affinity::Topology;

/// An entry, and the CPUs that it has been given so far.
struct Assignment {
  CoreConfig entry;
  Locality locality{};
  std::vector<unsigned> cores{};
  std::vector<std::vector<unsigned>> workers{};  // Of each core.
};

/// The device's own name, also where the config gives a port or a network interface.
std::string device_of(const Topology& topology, const Config& config, const CoreConfig& entry) {
  const std::string& name = entry.near.empty() ? config.device : entry.near;
  const affinity::Adapter* adapter = topology.find_adapter(name);
  return adapter != nullptr ? adapter->name : std::string(affinity::split_port(name).device);
}

Locality locality_of(const Topology& topology, const Config& config, const CoreConfig& entry) {
  if (entry.numa) return {.only = entry.numa};
  const affinity::Adapter* adapter = topology.find_adapter(device_of(topology, config, entry));
  return adapter == nullptr ? Locality{} : Locality{.near = adapter->nodes};
}

/// How many threads cqrt may start when the config leaves the number to it.
std::size_t thread_allowance(const Topology& topology) {
  const auto cpus = static_cast<double>(topology.allowed_cpus().size());
  return static_cast<std::size_t>(std::clamp(topology.quota.value_or(cpus), 1.0, cpus));
}

/// Runs of the list in its written order, whose lengths differ by one at most.
std::vector<std::vector<unsigned>> share_out(const std::vector<unsigned>& cpus, std::size_t cores) {
  std::vector<std::vector<unsigned>> shares(cores);
  for (std::size_t index = 0; index < cpus.size(); ++index) {
    shares[index * cores / cpus.size()].push_back(cpus[index]);
  }
  return shares;
}

enum class Attempt { plain, mind_nodes, most_workers_first };

void assign_in_order(const Topology& topology, std::vector<Assignment>& assignments,
                     Attempt attempt) {
  CpuPicker picker(topology, /*mind_nodes=*/attempt != Attempt::plain);
  std::vector<Assignment*> choosiest_first;
  for (Assignment& each : assignments) {
    each.cores = each.entry.cpus;
    for (const unsigned cpu : each.cores) picker.take_core(cpu, each.entry.workers.value_or(0));
    for (const unsigned cpu : each.entry.worker_cpus) picker.take_worker(cpu);
    choosiest_first.push_back(&each);
  }
  const auto freedom = [&](const Assignment* each) {
    const unsigned workers =
        attempt == Attempt::most_workers_first ? each->entry.workers.value_or(0) : 0;
    return std::tuple(!each->locality.only, each->locality.near.empty(),
                      -static_cast<int>(workers));
  };
  std::stable_sort(choosiest_first.begin(), choosiest_first.end(),
                   [&](auto* a, auto* b) { return freedom(a) < freedom(b); });

  for (Assignment* each : choosiest_first) {
    const CoreConfig& entry = each->entry;
    each->workers = share_out(entry.worker_cpus, cores_in(entry));
    while (each->cores.size() < cores_in(entry)) {
      each->cores.push_back(picker.pick_core(each->locality, entry.workers.value_or(0),
                                             each->workers[each->cores.size()]));
    }
  }
  for (Assignment* each : choosiest_first) {
    // In rounds, so that no core takes all the good CPUs.
    for (unsigned round = 0; round < each->entry.workers.value_or(0); ++round) {
      for (std::size_t core = 0; core < each->cores.size(); ++core) {
        each->workers[core].push_back(picker.pick_worker(each->locality, each->cores[core]));
      }
    }
  }
}

/// How many times a core has a worker in its pool that is on another node.
std::size_t count_strays(const Topology& topology, const std::vector<Assignment>& assignments) {
  std::size_t strays = 0;
  for (const Assignment& each : assignments) {
    const bool shared = each.entry.pool == PoolMode::shared;
    for (std::size_t core = 0; core < each.cores.size(); ++core) {
      const auto served = shared ? std::span(each.cores) : std::span(each.cores).subspan(core, 1);
      for (const unsigned worker : each.workers[core]) {
        strays += std::ranges::count_if(served, [&](unsigned cpu) {
          return topology.find_cpu(cpu)->numa != topology.find_cpu(worker)->numa;
        });
      }
    }
  }
  return strays;
}

/// The plain plan stands unless another keeps more workers on their cores' nodes.
void assign_entries(const Topology& topology, std::vector<Assignment>& assignments) {
  const std::vector<Assignment> blank = assignments;
  assign_in_order(topology, assignments, Attempt::plain);
  for (const Attempt attempt : {Attempt::mind_nodes, Attempt::most_workers_first}) {
    const std::size_t strays = count_strays(topology, assignments);
    if (strays == 0) return;
    std::vector<Assignment> other = blank;
    assign_in_order(topology, other, attempt);
    if (count_strays(topology, other) < strays) assignments = std::move(other);
  }
}

/// `cores: all`. A quota that cannot pay for every CPU goes to cores first.
void assign_all(const Topology& topology, Assignment& all) {
  std::map<unsigned, std::vector<unsigned>> siblings;
  Topology candidates = topology;  // One CPU of each physical core, and CPU 0 only if it is alone.
  for (const Cpu& cpu : topology.cpus) {
    if (cpu.allowed) siblings[cpu.physical].push_back(cpu.id);
  }
  for (Cpu& cpu : candidates.cpus) {
    if (!cpu.allowed) continue;
    const std::vector<unsigned>& ids = siblings[cpu.physical];
    cpu.allowed = cpu.id == ids[ids[0] == 0 && ids.size() > 1 ? 1 : 0];
  }

  CpuPicker picker(candidates);
  std::size_t allowance = thread_allowance(topology);
  for (; allowance > 0 && all.cores.size() < siblings.size(); --allowance) {
    all.cores.push_back(picker.pick_core(all.locality, 0));
  }
  std::map<unsigned, std::vector<unsigned>> workers_by_core;
  for (const unsigned core : all.cores) {
    std::vector<unsigned>& workers = workers_by_core[core];
    for (const unsigned sibling : siblings[topology.find_cpu(core)->physical]) {
      if (sibling == core || allowance == 0) continue;
      workers.push_back(sibling);
      --allowance;
    }
  }
  std::sort(all.cores.begin(), all.cores.end());
  for (const unsigned core : all.cores) all.workers.push_back(workers_by_core[core]);
}

void add_cores(const Topology& topology, const Config& config, const Assignment& assignment,
               Plan& plan) {
  const CoreConfig& entry = assignment.entry;
  const bool shared = entry.pool == PoolMode::shared;
  std::vector<unsigned> all_workers;
  for (const auto& workers : assignment.workers) {
    all_workers.insert(all_workers.end(), workers.begin(), workers.end());
  }
  const unsigned first_pool = plan.cores.empty() ? 0 : plan.cores.back().pool + 1;
  for (unsigned index = 0; index < assignment.cores.size(); ++index) {
    const unsigned cpu = assignment.cores[index];
    plan.cores.push_back({
        .cpu = cpu,
        .numa = topology.find_cpu(cpu)->numa,
        .group = entry.group,
        .workers = shared ? all_workers : assignment.workers[index],
        .pool = shared ? first_pool : first_pool + index,
        .vector = entry.vector,
        .device = device_of(topology, config, entry),
    });
    tune(plan.cores.back(), config, entry);
  }
}

}  // namespace

void tune(CorePlan& core, const Config& config, const CoreConfig& entry) {
  core.wait = entry.wait.value_or(config.wait);
  core.max_spin = entry.max_spin.value_or(config.max_spin);
  core.budget = entry.budget.value_or(config.budget);
  core.ack_batch = entry.ack_batch.value_or(config.ack_batch);
  core.moderation = entry.moderation ? entry.moderation : config.moderation;
  if (core.moderation == Moderation{}) core.moderation.reset();
}

Plan make_plan(const Topology& machine, const Config& config) {
  const Topology topology = with_allowed_cpus(machine, config);
  Faults faults(config);
  validate(config, faults);
  validate_on(topology, config, faults);
  faults.throw_if_any();

  std::vector<Assignment> assignments;
  for (const CoreConfig& entry : config.cores) assignments.push_back({entry});
  if (assignments.empty()) {
    assignments.push_back({CoreConfig{.workers = thread_allowance(topology) > 1 ? 1 : 0}});
  }
  for (Assignment& each : assignments) each.locality = locality_of(topology, config, each.entry);
  if (config.all_cores) {
    assign_all(topology, assignments.front());
  } else {
    assign_entries(topology, assignments);
  }

  Plan plan;
  for (const Assignment& each : assignments) add_cores(topology, config, each, plan);
  plan.warnings = warnings_about(topology, config, plan);
  return plan;
}

std::vector<unsigned> plan_vectors(const Topology& topology, const Config& config, const Plan& plan,
                                   const std::string& device,
                                   const std::vector<affinity::VectorRoute>& routes) {
  Faults faults(config);
  for (std::size_t index = 0; index < config.cores.size(); ++index) {
    if (const auto vector = config.cores[index].vector; vector && *vector >= routes.size()) {
      faults.add(config, {index, "vector"},
                 fmt::format("vector is {}: device {} has vectors 0 to {}; name one of those, or "
                             "leave the key out",
                             *vector, quote(device), routes.size() - 1));
    }
  }
  faults.throw_if_any();

  std::vector<affinity::VectorRequest> requests;
  requests.reserve(plan.cores.size());
  for (const CorePlan& core : plan.cores) requests.push_back({core.cpu, core.vector});
  return affinity::choose_vectors(topology, routes, requests);
}

}  // namespace cqrt::detail

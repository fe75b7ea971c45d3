#include "runtime/config/warnings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "affinity/cpu_list.h"
#include "runtime/base/text.h"
#include "runtime/config/schema.h"

namespace cqrt::detail {
namespace {

using affinity::name_list;
using affinity::Topology;
using Warnings = std::vector<std::string>;

std::string name_cores(const std::vector<unsigned>& cpus) {
  return fmt::format("the core{} on {}", cpus.size() == 1 ? "" : "s", name_list("CPU", cpus));
}

void warn_of_distance(const Topology& topology, const Plan& plan, Warnings& warnings) {
  std::map<std::string, std::vector<const CorePlan*>> cores_by_device;
  for (const CorePlan& core : plan.cores) {
    if (!core.device.empty() && core.device != schema::soft_device) {
      cores_by_device[core.device].push_back(&core);
    }
  }
  for (const auto& [device, cores] : cores_by_device) {
    const affinity::Adapter* adapter = topology.find_adapter(device);
    if (adapter == nullptr) {
      warnings.push_back(fmt::format(
          "the topology lists no devices, so it cannot say where {} is, or whether it exists: use "
          "the XML from `lstopo machine.xml`, or place the cores with 'numa'",
          quote(device)));
      continue;
    }
    const std::vector<unsigned> home = topology.home_nodes(*adapter);
    std::vector<unsigned> far;
    for (const CorePlan* core : cores) {
      if (std::find(home.begin(), home.end(), core->numa) == home.end()) far.push_back(core->cpu);
    }
    if (home.empty() || far.empty()) continue;
    warnings.push_back(fmt::format(
        "{} {} far from device {}, so its completions cross NUMA nodes: use CPUs of {}",
        name_cores(far), far.size() == 1 ? "is" : "are", quote(device), name_list("node", home)));
  }
}

/// A mask of one physical core is what OMP_PROC_BIND, SPDK and `mpirun` leave the main thread with.
void warn_of_pinned_host(const Topology& topology, const Config& config, Warnings& warnings) {
  const bool picks =
      config.cores.empty() || std::ranges::any_of(config.cores, [](const auto& entry) {
        return entry.cpus.empty() || entry.workers.value_or(0) != 0;
      });
  if (!picks || !std::holds_alternative<AllowedCpus>(config.allowed_cpus)) return;
  std::set<unsigned> physicals;
  for (const affinity::Cpu& cpu : topology.cpus) {
    if (cpu.allowed) physicals.insert(cpu.physical);
  }
  if (physicals.size() != 1 || topology.cpuset() == topology.allowed_cpus()) return;
  const std::string mask = affinity::format_cpu_list(topology.allowed_cpus());
  warnings.push_back(fmt::format(
      "the main thread is pinned to {}, so cqrt's threads must share that with it, although the "
      "cgroup allows {}: set 'allowed_cpus: cgroup' or list the CPUs there, or set "
      "'allowed_cpus: {}' if this is what you want",
      name_list("CPU", topology.allowed_cpus()), name_list("CPU", topology.cpuset()), mask));
}

void warn_of_guessed_nodes(const Topology& topology, Warnings& warnings) {
  for (const affinity::NumaNode& node : topology.nodes) {
    if (!node.number_guessed) continue;
    warnings.push_back(fmt::format(
        "the topology gives no NUMA node for {}, so cqrt guesses that it is node {}: make the file "
        "with `lstopo --disallowed machine.xml`, which keeps nodes that have no memory",
        name_list("CPU", topology.cpus_of_node(node.id)), node.id));
  }
}

/// The CPU of every thread.
std::multiset<unsigned> threads_of(const Plan& plan) {
  std::multiset<unsigned> threads;
  std::set<unsigned> pools;
  for (const CorePlan& core : plan.cores) {
    threads.insert(core.cpu);
    if (pools.insert(core.pool).second) threads.insert(core.workers.begin(), core.workers.end());
  }
  return threads;
}

void warn_of_sharing(const Topology& topology, const std::multiset<unsigned>& threads,
                     Warnings& warnings) {
  std::vector<unsigned> shared;
  for (const affinity::Cpu& cpu : topology.cpus) {
    if (threads.count(cpu.id) > 1) shared.push_back(cpu.id);
  }
  if (shared.empty()) return;
  warnings.push_back(
      fmt::format("two or more threads share {}{}, and will wait for each other: lower 'count' or "
                  "'workers', or allow more CPUs",
                  shared.size() == 1 ? "" : "each of ", name_list("CPU", shared)));
}

void warn_of_quota(double quota, const Plan& plan, std::size_t threads, Warnings& warnings) {
  const std::string limit = fmt::format("a CPU quota of {:.4g}", quota);
  if (static_cast<double>(threads) > std::max(quota, 1.0)) {
    warnings.push_back(
        fmt::format("{} threads run under {}, so the kernel will throttle them under load: ask for "
                    "fewer, or raise the quota",
                    threads, limit));
  }
  std::vector<unsigned> busy;
  for (const CorePlan& core : plan.cores) {
    if (core.wait == WaitMode::busy) busy.push_back(core.cpu);
  }
  if (busy.empty()) return;
  warnings.push_back(
      fmt::format("busy polling by {} spends {} even when idle, and when it runs out the whole "
                  "process is stopped: use 'wait: adaptive', or lift the quota",
                  name_cores(busy), limit));
}

}  // namespace

Warnings warnings_about(const Topology& topology, const Config& config, const Plan& plan) {
  Warnings warnings;
  warn_of_pinned_host(topology, config, warnings);
  const std::multiset<unsigned> threads = threads_of(plan);
  warn_of_guessed_nodes(topology, warnings);
  warn_of_distance(topology, plan, warnings);
  warn_of_sharing(topology, threads, warnings);
  if (topology.quota) warn_of_quota(*topology.quota, plan, threads.size(), warnings);
  return warnings;
}

}  // namespace cqrt::detail

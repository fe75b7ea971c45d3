#include "cli/plan_tree.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "affinity/cpu_list.h"
#include "runtime/base/text.h"
#include "runtime/config/duration.h"
#include "runtime/config/schema.h"

namespace cqrt::cli {
namespace {

using affinity::Cpu;
using affinity::name_list;
using detail::printable;

struct Branch {
  std::string label;
  std::vector<Branch> children{};
};

/// What runs on each CPU, in this runtime and then in others.
using Threads = std::map<unsigned, std::vector<std::string>>;

// NOLINTNEXTLINE(misc-no-recursion): the tree is three levels deep.
void draw_children(const Branch& branch, const std::string& indent, std::string& text) {
  for (const Branch& child : branch.children) {
    const bool last = &child == &branch.children.back();
    text += indent + (last ? "└─ " : "├─ ") + child.label + '\n';
    draw_children(child, indent + (last ? "   " : "│  "), text);
  }
}

std::string describe_core(const PlanReport& report, unsigned index) {
  const detail::CorePlan& core = report.plan.cores[index];
  std::string text = fmt::format("core {}: ", index);
  if (!core.group.empty()) text += fmt::format("group {}, ", detail::quote(core.group));
  text += fmt::format("wait {}", detail::schema::wait_modes[static_cast<std::size_t>(core.wait)]);
  if (core.moderation) {
    text += fmt::format(", moderation {}/{}", core.moderation->count,
                        detail::format_duration(core.moderation->period));
  }
  if (core.vector) return text + fmt::format(", vector {}", *core.vector);
  if (report.vectors.empty()) return text + ", vector auto";
  for (const DeviceVectors& each : report.vectors) {
    if (!core.device.empty() && core.device != each.device) continue;
    const unsigned vector = each.chosen[index];
    text += fmt::format(", {} vector {}", printable(each.device), vector);
    if (const auto& cpus = each.routes[vector].cpus; !cpus.empty()) {
      text += fmt::format(" (IRQ on {})", name_list("CPU", cpus));
    }
  }
  return text;
}

Threads threads_of(const PlanReport& report) {
  Threads threads;
  std::map<unsigned, std::vector<unsigned>> cores_by_pool;
  for (unsigned index = 0; index < report.plan.cores.size(); ++index) {
    threads[report.plan.cores[index].cpu].push_back(describe_core(report, index));
    cores_by_pool[report.plan.cores[index].pool].push_back(index);
  }
  for (const auto& [pool, cores] : cores_by_pool) {
    const std::string worker = "worker of " + name_list("core", cores);
    for (const unsigned cpu : report.plan.cores[cores.front()].workers) {
      threads[cpu].push_back(worker);
    }
  }
  std::map<unsigned, bool> used;
  for (const affinity::Claim& claim : report.topology.claims) {
    const affinity::Cpu* cpu = report.topology.find_cpu(claim.cpu);
    if (cpu == nullptr || !cpu->allowed) continue;
    const bool shared = used.try_emplace(claim.cpu, threads.contains(claim.cpu)).first->second;
    threads[claim.cpu].push_back(fmt::format(
        "{}: claimed for a {} of {}", shared ? "shared" : "avoided",
        claim.for_worker ? "worker" : "core",
        claim.process ? fmt::format("process {}", *claim.process) : "another container"));
  }
  return threads;
}

std::vector<unsigned> ids_of(const std::vector<const Cpu*>& cpus) {
  std::vector<unsigned> ids;
  ids.reserve(cpus.size());
  for (const Cpu* cpu : cpus) ids.push_back(cpu->id);
  return ids;
}

std::string label_cpu(const Cpu& cpu, const std::vector<const Cpu*>& neighbours) {
  std::vector<unsigned> siblings;
  for (const Cpu* other : neighbours) {
    if (other != &cpu && other->physical == cpu.physical) siblings.push_back(other->id);
  }
  std::string label = fmt::format("CPU {}", cpu.id);
  if (!siblings.empty()) {
    label += fmt::format(" (SMT with {})", affinity::format_cpu_list(siblings));
  }
  return cpu.slowness == 0 ? label : label + " (slower)";
}

Branch cache_branch(const std::vector<const Cpu*>& cpus, const Threads& threads) {
  Branch cache{(cpus.front()->has_l3 ? "L3 cache: " : "") + name_list("CPU", ids_of(cpus))};
  std::vector<unsigned> unused;
  std::vector<unsigned> forbidden;
  std::vector<std::pair<std::string, std::string>> rows;
  std::size_t width = 0;
  for (const Cpu* cpu : cpus) {
    if (const auto found = threads.find(cpu->id); found != threads.end()) {
      const std::string label = label_cpu(*cpu, cpus);
      width = std::max(width, label.size());
      for (const std::string& thread : found->second) rows.emplace_back(label, thread);
    } else {
      (cpu->allowed ? unused : forbidden).push_back(cpu->id);
    }
  }
  // A cache with no thread takes one line, which keeps a large machine on one screen.
  if (unused.size() == cpus.size()) return {cache.label + ", unused"};
  if (forbidden.size() == cpus.size()) return {cache.label + ", not allowed"};
  for (const auto& [label, thread] : rows) {
    cache.children.push_back({fmt::format("{:{}}  {}", label, width, thread)});
  }
  if (!unused.empty()) cache.children.push_back({"unused: " + name_list("CPU", unused)});
  if (!forbidden.empty()) cache.children.push_back({"not allowed: " + name_list("CPU", forbidden)});
  return cache;
}

Branch node_branch(const affinity::Topology& topology, unsigned numa, const Threads& threads) {
  std::map<unsigned, std::vector<const Cpu*>> caches;
  for (const Cpu& cpu : topology.cpus) {
    if (cpu.numa == numa) caches[cpu.cache].push_back(&cpu);
  }
  Branch node{fmt::format("NUMA node {}{}", numa, caches.empty() ? ": no CPUs" : "")};
  for (const affinity::Adapter& adapter : topology.adapters) {
    if (std::count(adapter.nodes.begin(), adapter.nodes.end(), numa) != 0) {
      node.children.push_back({"adapter " + printable(adapter.name)});
    }
  }
  for (const auto& [id, cpus] : caches) node.children.push_back(cache_branch(cpus, threads));
  return node;
}

}  // namespace

std::string draw_plan(const PlanReport& report) {
  const affinity::Topology& topology = report.topology;
  const Threads threads = threads_of(report);
  Branch machine{"Machine: " + name_list("CPU", topology.allowed_cpus()) + " allowed"};
  if (topology.quota) machine.label += fmt::format(", CPU quota {:.4g}", *topology.quota);
  for (const affinity::NumaNode& node : topology.nodes) {
    machine.children.push_back(node_branch(topology, node.id, threads));
  }
  for (const affinity::Adapter& adapter : topology.adapters) {
    if (adapter.nodes.empty()) {
      machine.children.push_back(
          {"adapter " + printable(adapter.name) + ", on no particular node"});
    }
  }
  std::string text = machine.label + '\n';
  draw_children(machine, "", text);
  return text;
}

}  // namespace cqrt::cli

#include "runtime/api/core_choice.h"

#include <algorithm>
#include <cerrno>
#include <set>
#include <tuple>
#include <vector>

#include "runtime/base/access.h"
#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {
namespace {

using Cores = std::span<const std::shared_ptr<CoreState>>;

[[noreturn]] void refuse(const std::string& label, const std::string& reason) {
  throw make_error(EINVAL, label + ": " + reason);
}

bool has_workers(const CoreState& core) { return core.links().pool != nullptr; }

CoreState& core_of_partner(Cores cores, const QueueOptions& options, const std::string& label) {
  const QueueState& partner = *Access::state(options.with);
  if (&partner.home().services() != &cores.front()->services()) {
    refuse(label, "`with` names a queue of another Runtime; create both on the same one");
  }
  CoreState& core = *cores[partner.home().index()];
  if (partner.consumer.parallel() || options.dispatch == Dispatch::parallel) {
    refuse(label,
           "`with` promises that handlers never overlap, which Dispatch::parallel gives up; "
           "use `core` to share only the core");
  }
  if (partner.consumer.pooled() != runs_in_pool(options, core)) {
    refuse(label, "its handler and that of " + partner.label() +
                      " would run on different threads; give both the same `dispatch`");
  }
  return core;
}

std::string known_groups(Cores cores) {
  std::set<std::string> groups;
  for (const auto& core : cores) {
    if (!core->plan().group.empty()) groups.insert(core->plan().group);
  }
  if (groups.empty()) return "the config names no groups: add `group:` to an entry under `cores`";
  std::string text = "the groups are";
  for (const std::string& group : groups) text += " " + quote(group);
  return text;
}

struct Candidate {
  CoreState* core;
  std::tuple<bool, bool, bool> drawbacks;
  double load;
};

CoreState& least_loaded(Cores cores, const QueueOptions& options,
                        std::optional<unsigned> device_numa, const std::string& label,
                        std::span<const unsigned> counts) {
  const Time now = Clock::now();
  std::vector<Candidate> candidates;
  for (const auto& core : cores) {
    if (!options.group.empty() && core->plan().group != options.group) continue;
    const Runner& runner = *core->site(runs_in_pool(options, *core)).runner;
    candidates.push_back(
        {core.get(),
         {options.may_block && !has_workers(*core), core->host_driven(),
          device_numa && !core->host_driven() && core->plan().numa != *device_numa},
         options.movable ? runner.working_threads(now) / runner.threads() : 0});
  }
  if (candidates.empty()) {
    refuse(label, "no core is in group " + quote(options.group) + "; " + known_groups(cores));
  }

  constexpr double alike = 0.2;
  const Candidate idlest = std::ranges::min(
      candidates, {}, [](const Candidate& each) { return std::tuple(each.drawbacks, each.load); });
  return *std::ranges::min(candidates, {}, [&](const Candidate& each) {
            return std::tuple(
                each.drawbacks, each.load > idlest.load + alike,
                counts.empty() ? each.core->queue_count() : counts[each.core->index()]);
          }).core;
}

}  // namespace

bool runs_in_pool(const QueueOptions& options, const CoreState& core) {
  return has_workers(core) && options.dispatch != Dispatch::core;
}

CoreState& choose_core(Cores cores, const QueueOptions& options,
                       std::optional<unsigned> device_numa, const std::string& label,
                       std::span<const unsigned> counts) {
  const bool by_group = !options.group.empty();
  const bool by_partner = static_cast<bool>(options.with);
  if ((by_group && by_partner) || (options.core && (by_group || by_partner))) {
    refuse(label, "`group`, `core` and `with` each choose the core; set only one");
  }
  if (options.core && *options.core >= cores.size()) {
    refuse(label, "there is no core " + std::to_string(*options.core) +
                      "; `core` is an index from 0 to " + std::to_string(cores.size() - 1) +
                      ", not a CPU number");
  }

  CoreState* core = nullptr;
  if (by_partner) {
    core = &core_of_partner(cores, options, label);
  } else {
    core = options.core ? cores[*options.core].get()
                        : &least_loaded(cores, options, device_numa, label, counts);
  }

  if (options.may_block && options.dispatch == Dispatch::core) {
    refuse(label,
           "it may block, and Dispatch::core would run it on the core's own thread; use "
           "Dispatch::pool");
  }
  if (options.may_block && !has_workers(*core)) {
    refuse(label, "it may block, and " + core->label() +
                      " has no workers, so it would hold up the core; add `workers:` to that "
                      "entry of the config");
  }
  return *core;
}

}  // namespace cqrt::detail

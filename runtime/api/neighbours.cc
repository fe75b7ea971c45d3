#include "runtime/api/neighbours.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace cqrt::detail {
namespace {

/// CPUs with close numbers tend to share a cache.
std::pair<bool, unsigned> distance(const CorePlan& one, const CorePlan& other) {
  return {one.numa != other.numa, std::max(one.cpu, other.cpu) - std::min(one.cpu, other.cpu)};
}

void introduce(Site& site, const Site& other) {
  if (site.runner != nullptr && other.runner != nullptr && other.runner != site.runner) {
    site.neighbours.push_back(&other);
  }
}

}  // namespace

void introduce_neighbours(std::span<const std::shared_ptr<CoreState>> cores) {
  for (const auto& core : cores) {
    if (core->host_driven()) continue;
    std::vector<CoreState*> others;
    for (const auto& other : cores) {
      if (!other->host_driven() && other->plan().group == core->plan().group) {
        others.push_back(other.get());
      }
    }
    std::ranges::stable_sort(
        others, {}, [&](const CoreState* other) { return distance(core->plan(), other->plan()); });
    for (CoreState* const other : others) {
      for (const bool pooled : {false, true}) introduce(core->site(pooled), other->site(pooled));
    }
  }
}

}  // namespace cqrt::detail

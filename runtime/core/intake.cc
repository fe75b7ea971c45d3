#include "runtime/core/intake.h"

#include <algorithm>

namespace cqrt::detail {

unsigned sift(QueueState& queue, const QueueSet& set, std::span<ibv_wc> entries) {
  const auto kept_end = std::remove_if(entries.begin(), entries.end(), [&](const ibv_wc& entry) {
    return set.links.retirements->claim_marker(entry);
  });
  queue.counters.count_errors({entries.begin(), kept_end});
  return static_cast<unsigned>(kept_end - entries.begin());
}

}  // namespace cqrt::detail

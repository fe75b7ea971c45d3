#include "runtime/queue/queue_counters.h"

#include <cstddef>
#include <new>

namespace cqrt::detail {

QueueCounters::~QueueCounters() { delete errors_.load(); }

void QueueCounters::count_errors(std::span<const ibv_wc> entries) noexcept {
  ErrorCounts* counts = errors_.load(std::memory_order_relaxed);  // This thread alone stores it.
  for (const ibv_wc& entry : entries) {
    if (entry.status == IBV_WC_SUCCESS) continue;
    if (counts == nullptr) {
      counts = new (std::nothrow) ErrorCounts;
      if (counts == nullptr) return;
      errors_.store(counts, std::memory_order_release);  // Pairs with the acquire in read.
    }
    const std::size_t status = entry.status;
    (*counts)[status < counts->size() ? status : std::size_t{IBV_WC_GENERAL_ERR}].add();
  }
}

void QueueCounters::read(QueueStats& into) const {
  into.completions = completions.get();
  into.budget_exhaustions = budget_exhaustions.get();
  into.stalls = pauses.count();
  into.stalled = pauses.now();
  // Acquire: pairs with the release in count_errors.
  if (const ErrorCounts* const counts = errors_.load(std::memory_order_acquire)) {
    for (std::size_t status = 0; status < counts->size(); ++status) {
      const std::uint64_t count = (*counts)[status].get();
      if (count != 0) into.errors[static_cast<ibv_wc_status>(status)] = count;
    }
  }
}

}  // namespace cqrt::detail

#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "runtime/base/clock.h"
#include "runtime/base/lists.h"
#include "runtime/base/strand.h"

namespace cqrt::detail {

class QueueState;

struct alignas(cache_line) BurstEntries {
  static constexpr unsigned capacity = 64;
  std::array<ibv_wc, capacity> entries;
};

/// The result of one poll. The core polls straight into it, and the handler, a waiter or a Lease
/// reads it in place.
struct BatchBuffer final : Task, BurstEntries {
  /// The burst whose first entry this is.
  static BatchBuffer& of(const ibv_wc* first) {
    return static_cast<BatchBuffer&>(*reinterpret_cast<BurstEntries*>(const_cast<ibv_wc*>(first)));
  }

  [[nodiscard]] unsigned size() const { return cost; }
  [[nodiscard]] std::span<const ibv_wc> filled() const { return {entries.data(), size()}; }

  /// Calls the queue's handler, on a worker.
  std::shared_ptr<void> run(Activity& activity) noexcept override;

  QueueState* queue = nullptr;
  Time sampled_at{};  ///< When it was polled, if it is one of those that are timed.
  /// Its leases, plus one for the handler while that runs. Zero if it has not been kept.
  std::atomic<unsigned> owners = 0;
};

}  // namespace cqrt::detail

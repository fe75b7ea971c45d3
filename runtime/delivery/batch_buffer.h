#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "runtime/base/clock.h"
#include "runtime/base/counter.h"
#include "runtime/base/lists.h"
#include "runtime/base/shared_histogram.h"
#include "runtime/pool/strand.h"

namespace cqrt::detail {

class BufferStore;
class Consumer;
struct Slab;

/// What a core has seen in a sample of its queues' batches. Workers write it, so it shares no
/// cache line with the core's own state.
struct alignas(cache_line) BatchHistograms {
  SharedHistogram size;
  SharedHistogram handoff_delay;
  SharedHistogram handler_time;
  SharedHistogram cq_wait;
};

/// Parallel handlers may overwrite each other's sample, which an average can bear.
inline void record_sample(Duration sample, SharedHistogram& histogram, Counter& average) {
  const auto value = static_cast<std::uint64_t>(sample.count());
  histogram.record(value);
  average.set(average.get() == 0 ? value : (average.get() * 3 + value) / 4);
}

struct alignas(cache_line) BufferEntries {
  static constexpr unsigned capacity = 64;
  std::array<ibv_wc, capacity> entries;
};

/// Holds one batch, which is what one poll gave. The core polls straight into it, and the handler,
/// a waiter or a Lease reads it in place.
struct BatchBuffer final : StrandTask, BufferEntries {
  /// The buffer whose first entry this is.
  static BatchBuffer& of(const ibv_wc* first) {
    return static_cast<BatchBuffer&>(*reinterpret_cast<BufferEntries*>(const_cast<ibv_wc*>(first)));
  }

  [[nodiscard]] unsigned size() const { return cost; }
  [[nodiscard]] std::span<const ibv_wc> filled() const { return {entries.data(), size()}; }

  /// Calls the queue's handler, on a worker.
  std::shared_ptr<void> run(Activity& activity) noexcept override;

  BufferStore* store = nullptr;  ///< Where it goes back to.
  Slab* slab = nullptr;
  Consumer* consumer = nullptr;
  BatchHistograms* sampled_into = nullptr;  ///< Null unless this batch is sampled.
  Time sampled_at{};                        ///< When it was polled, if it is sampled.
  /// Its leases, plus one for the handler while that runs. Zero if it has not been kept.
  std::atomic<unsigned> owners = 0;
  bool has_timestamps = false;  ///< Only for `on_entries`: see CopiedEntries.
};

}  // namespace cqrt::detail

#pragma once

// What is done with polled entries before the host sees them, whoever holds the token.

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/base/probes.h"
#include "runtime/core/queue_set.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

inline constexpr std::uint64_t batches_per_sample = 64;

inline bool is_sampled(const QueueState& queue) {
  return queue.counters.batches.get() % batches_per_sample == 0;
}

/// The only work that is done for each completion: one instruction each in a full batch.
[[gnu::always_inline]] inline bool any_failed(std::span<const ibv_wc> entries) {
  if (entries.size() == BatchBuffer::capacity) [[likely]] {
    // In four chains, since one would take a cycle for each entry.
    constexpr unsigned quarter = BatchBuffer::capacity / 4;
#pragma GCC unroll 4
    for (unsigned first = 0; first < BatchBuffer::capacity; first += quarter) {
      unsigned chain = IBV_WC_SUCCESS;
#pragma GCC unroll 16
      for (unsigned index = 0; index < quarter; ++index) chain |= entries[first + index].status;
      if (chain != IBV_WC_SUCCESS) return true;
    }
    return false;
  }
  if (entries.size() == 1) return entries.front().status != IBV_WC_SUCCESS;
  constexpr unsigned stride = 4;
  unsigned statuses = IBV_WC_SUCCESS;
  const ibv_wc* entry = entries.data();
  for (auto left = entries.size() / stride; left != 0; --left, entry += stride) {
    statuses |= (entry[0].status | entry[1].status) | (entry[2].status | entry[3].status);
  }
  for (auto left = entries.size() % stride; left != 0; --left) statuses |= (entry++)->status;
  return statuses != IBV_WC_SUCCESS;
}

inline bool needs_sifting(const QueueState& queue, std::span<const ibv_wc> entries) {
  // A marker fails, unless the device was slow to stop its QP. So one that was given up is still
  // found. seq_cst: pairs with the increment that comes before a marker is posted.
  return any_failed(entries) || queue.markers_in_flight.load() != 0;
}

/// Takes the markers out, and counts the failures. Returns how many entries are left.
unsigned sift(QueueState& queue, const QueueSet& set, std::span<ibv_wc> entries);

/// Makes a batch of a buffer that was polled into, and adds it to the queue's and `total`'s count
/// of completions. False if it held only markers.
[[gnu::always_inline]] inline bool admit(BatchBuffer& buffer, unsigned count, bool sifts,
                                         QueueState& queue, QueueSet& set, Counter& total) {
  if (sifts) [[unlikely]] {
    count = sift(queue, set, {buffer.entries.data(), count});
    if (count == 0) return false;
  }
  queue.counters.completions.add(count);
  total.add(count);

  probe::poll(queue.consumer.queue_id(), queue.name().c_str(), &buffer);
  buffer.cost = count;
  buffer.consumer = &queue.consumer;
  buffer.sampled_into = nullptr;
  if (is_sampled(queue)) [[unlikely]] {
    buffer.sampled_into = &set.histograms;
    buffer.sampled_at = Clock::now();
    set.histograms.size.record(count);
  }
  return true;
}

[[gnu::always_inline]] inline bool admit(BatchBuffer& buffer, unsigned count, QueueState& queue,
                                         QueueSet& set, Counter& total) {
  return admit(buffer, count, needs_sifting(queue, {buffer.entries.data(), count}), queue, set,
               total);
}

}  // namespace cqrt::detail

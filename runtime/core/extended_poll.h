#pragma once

// The two ways in which the holder of a token reads an extended CQ.

#include <infiniband/verbs.h>

#include <algorithm>
#include <utility>

#include "runtime/core/intake.h"
#include "runtime/delivery/entries_handler.h"

namespace cqrt::detail {

/// As Cq::start_poll, but first it reports how the last one failed, which may have cost an entry.
inline int start_extended_poll(QueueState& queue, const PollToken& token, ibv_cq_ex*& cq) {
  int& late_error = queue.consumer.entries()->late_error;
  if (late_error != 0) [[unlikely]] {
    const int error = std::exchange(late_error, 0);
    return error < 0 ? error : -error;
  }
  return queue.cq.start_poll(token, cq);
}

/// Of the entry that the CQ stands at. Only for a sample, since the clock is read over PCIe.
void record_cq_wait(EntriesHandler& entries, ibv_cq_ex* cq, QueueSet& set);

/// For `on_entries`: polls copies into the buffer, with their timestamps if the queue has any.
/// Returns what Cq::poll does.
int poll_copies(QueueState& queue, const PollToken& token, QueueSet& set, BatchBuffer& buffer,
                unsigned wanted);

/// Fills a buffer for a queue of any kind.
inline int poll_batch(QueueState& queue, const PollToken& token, QueueSet& set, BatchBuffer& buffer,
                      unsigned wanted) {
  if (queue.consumer.entries() != nullptr) return poll_copies(queue, token, set, buffer, wanted);
  return queue.cq.poll(token, {buffer.entries.data(), wanted});
}

/// One call of a handler on entries that are still in the CQ.
class InPlaceRange : private FullCursor {
 public:
  /// Whether the handler's thread may read the queue in that way now.
  static bool allowed(const QueueState& queue) {
    const EntriesHandler* const entries = queue.consumer.entries();
    return entries != nullptr && entries->range != 0 && entries->lock_needed.load() == 0;
  }

  InPlaceRange(QueueState& queue, QueueSet& set, unsigned wanted)
      : queue_(queue), set_(set), wanted_(std::min(wanted, queue.consumer.entries()->range)) {}

  /// Returns 1 if there are entries, and otherwise what Cq::poll does. After 1, call `finish`.
  int start(const PollToken& token) { return start_extended_poll(queue_, token, cq); }
  /// Runs the handler, ends the poll, and adds to the queue's and `total`'s count of completions.
  /// Returns how many entries have left the CQ.
  unsigned finish(Activity& activity, Counter& total, Since since) noexcept;
  /// After `finish`: whether the handler was called, and whether it read until the CQ was empty.
  [[nodiscard]] bool made_batch() const { return made_batch_; }
  [[nodiscard]] bool emptied() const { return place == Place::at_end && room != 0; }

 private:
  static bool claim_or_count(FullCursor& cursor);

  QueueState& queue_;
  QueueSet& set_;
  const unsigned wanted_;
  unsigned markers_ = 0;
  bool made_batch_ = false;
};

[[gnu::always_inline]] inline unsigned InPlaceRange::finish(Activity& activity, Counter& total,
                                                            Since since) noexcept {
  EntriesHandler& entries = *queue_.consumer.entries();
  room = wanted_;
  // A retirement that begins later waits for this handler before it posts a marker.
  sifts_all = queue_.lifecycle.retiring() || queue_.markers_in_flight.load() != 0 ? 1 : 0;
  in_place = true;
  clock_khz = entries.clock_khz;
  is_cqrts_own = claim_or_count;
  consumer = &queue_.consumer;

  const bool sampled = is_sampled(queue_);
  made_batch_ = (cq->status | sifts_all) == 0 || sift(0);
  if (made_batch_) [[likely]] {
    if (sampled && clock_khz != 0) record_cq_wait(entries, cq, set_);
    queue_.counters.batches.add();
    FullCursor& cursor = *this;
    probe::poll(queue_.consumer.queue_id(), queue_.name().c_str(), &cursor);
    queue_.consumer.call_in_place(cursor, activity, sampled ? &set_.histograms : nullptr, since);
  }
  // A child of fork() shares the CQ's memory, and must leave the poll to the parent.
  if (!set_.links.services->fork.in_child()) ibv_end_poll(cq);

  const unsigned taken = wanted_ - room + (place == Place::at_end ? 0 : 1);
  queue_.counters.completions.add(taken - markers_);
  total.add(taken - markers_);
  if (sampled && made_batch_) set_.histograms.size.record(taken - markers_);
  return taken;
}

}  // namespace cqrt::detail

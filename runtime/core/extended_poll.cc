#include "runtime/core/extended_poll.h"

#include "runtime/delivery/copied_entries.h"
#include "runtime/device/adapter_clock.h"

namespace cqrt::detail {
namespace {

bool is_sampled(const QueueState& queue) {
  return queue.counters.batches.get() % batches_per_sample == 0;
}

/// Of the entry that the CQ stands at. Only for a sample, since the clock is read over PCIe.
void record_cq_wait(EntriesHandler& entries, ibv_cq_ex* cq, QueueSet& set) {
  std::uint64_t now = 0;
  ibv_context* const context = ibv_cq_ex_to_cq(cq)->context;
  if (cq->status != IBV_WC_SUCCESS || Verbs::of(context).read_clock(context, now) != 0) return;
  const std::uint64_t ticks = (now - ibv_wc_read_completion_ts(cq)) & entries.clock_mask;
  record_sample(in_nanoseconds(ticks, entries.clock_khz), set.histograms.cq_wait, entries.cq_wait);
}

}  // namespace

int poll_copies(QueueState& queue, const PollToken& token, QueueSet& set, BatchBuffer& buffer,
                unsigned wanted) {
  EntriesHandler& entries = *queue.consumer.entries();
  buffer.has_timestamps = entries.clock_khz != 0 && entries.lock_needed.load() == 0;
  if (!buffer.has_timestamps) return queue.cq.poll(token, {buffer.entries.data(), wanted});

  ibv_cq_ex* cq = nullptr;
  if (const int result = queue.cq.start_poll(token, cq); result != 1) return result;
  if (is_sampled(queue)) record_cq_wait(entries, cq, set);
  unsigned count = 0;
  do {
    buffer.entries[count++] = CopiedEntries::copy_with_timestamp(cq);
  } while (count < wanted && ibv_next_poll(cq) == 0);
  ibv_end_poll(cq);
  return static_cast<int>(count);
}

bool InPlaceRange::claim_or_count(FullCursor& cursor) {
  auto& self = static_cast<InPlaceRange&>(cursor);
  ibv_wc entry{};
  entry.wr_id = self.cq->wr_id;
  entry.status = self.cq->status;
  const bool is_marker = detail::sift(self.queue_, self.set_, {&entry, 1}) == 0;
  self.markers_ += is_marker ? 1 : 0;
  return is_marker;
}

unsigned InPlaceRange::finish(Activity& activity, Counter& total) noexcept {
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
    queue_.consumer.call_in_place(*this, activity, sampled ? &set_.histograms : nullptr);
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

#include "runtime/core/extended_poll.h"

#include <cerrno>

#include "runtime/delivery/copied_entries.h"
#include "runtime/device/adapter_clock.h"

namespace cqrt::detail {
void record_cq_wait(EntriesHandler& entries, ibv_cq_ex* cq, QueueSet& set) {
  std::uint64_t now = 0;
  ibv_context* const context = ibv_cq_ex_to_cq(cq)->context;
  if (cq->status != IBV_WC_SUCCESS || Verbs::of(context).read_clock(context, now) != 0) return;
  const std::uint64_t ticks = (now - ibv_wc_read_completion_ts(cq)) & entries.clock_mask;
  record_sample(in_nanoseconds(ticks, entries.clock_khz), set.histograms.cq_wait, entries.cq_wait);
}

int poll_copies(QueueState& queue, const PollToken& token, QueueSet& set, BatchBuffer& buffer,
                unsigned wanted) {
  EntriesHandler& entries = *queue.consumer.entries();
  buffer.has_timestamps = entries.clock_khz != 0 && entries.lock_needed.load() == 0;
  if (!buffer.has_timestamps) return queue.cq.poll(token, {buffer.entries.data(), wanted});

  ibv_cq_ex* cq = nullptr;
  const int result = start_extended_poll(queue, token, cq);
  if (cq == nullptr || result != 1) return result;
  if (is_sampled(queue)) record_cq_wait(entries, cq, set);
  unsigned count = 0;
  int error = 0;
  do {
    buffer.entries[count++] = CopiedEntries::copy_with_timestamp(cq);
    error = count < wanted ? ibv_next_poll(cq) : ENOENT;
  } while (error == 0);
  if (error != ENOENT) entries.late_error = error;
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

}  // namespace cqrt::detail

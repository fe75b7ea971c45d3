#include "runtime/soft/receive_queue.h"

#include <algorithm>
#include <cerrno>

namespace cqrt::soft {

ReceiveQueue::ReceiveQueue(std::uint32_t depth, std::uint32_t max_sge)
    : max_sge_(max_sge), ring_(depth), buffers_(std::size_t{depth} * max_sge) {}

int ReceiveQueue::post(ibv_recv_wr*& request, Followup& followup) {
  for (const std::uint32_t sender : waiting_senders_) followup.advance(sender);
  waiting_senders_.clear();

  for (; request != nullptr; request = request->next) {
    const auto sge_count = static_cast<std::uint32_t>(request->num_sge);
    if (sge_count > max_sge_) return EINVAL;
    if (count_ == ring_.size()) return ENOMEM;
    std::size_t slot = oldest_ + count_++;
    if (slot >= ring_.size()) slot -= ring_.size();
    ibv_sge* buffers = buffers_.data() + slot * max_sge_;
    std::copy_n(request->sg_list, sge_count, buffers);
    ring_[slot] = {request->wr_id, {buffers, sge_count}};
  }
  return 0;
}

ReceiveQueue::Receive ReceiveQueue::pop() {
  const Receive receive = ring_[oldest_];
  if (++oldest_ == ring_.size()) oldest_ = 0;
  --count_;
  return receive;
}

void Srq::report_limit() {
  limit = 0;
  owner->async_events.raise({.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED},
                            &async_tally);
}

int Srq::post_recv(ibv_recv_wr*& request) {
  Followup followup(*owner);
  const std::lock_guard lock(receives.lock);
  return receives.post(request, followup);
}

}  // namespace cqrt::soft

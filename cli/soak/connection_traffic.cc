// What a connection posts, and how it checks each completion. Its life is in connection.cc.

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "cli/soak/connection.h"

namespace cqrt::soak {
namespace {

constexpr unsigned longest_stream = 2048;  // Batches.
/// The driver looks this often at whether a stream has got a queue lent.
constexpr unsigned batches_between_looks = 16;

}  // namespace

std::uint64_t Connection::wr_id(std::uint32_t number, bool is_receive) const {
  return std::bit_cast<std::uint64_t>(
      RequestId{number, id_.episode, id_.connection, static_cast<std::uint8_t>(is_receive)});
}

ibv_sge Connection::word(std::size_t index) const {
  return {reinterpret_cast<std::uintptr_t>(&memory_.at(index)), sizeof(std::uint64_t),
          region_->lkey};
}

bool Connection::receives() const {
  return traffic_ == Traffic::sends || traffic_ == Traffic::sends_to_srq;
}

void Connection::send(unsigned count) {
  const std::lock_guard lock(mutex_);
  // The last is signalled, or nothing would tell that they are done.
  wanted_ += (count + signal_interval_ - 1) / signal_interval_ * signal_interval_;
  refill();
}

void Connection::stream(unsigned depth) {
  const std::lock_guard lock(mutex_);
  stream_depth_ = depth;
  stream_batches_left_ = depth == 0 ? 0 : longest_stream;
  if (depth == 0) return;
  feed_stream();
  refill();
}

void Connection::feed_stream() {
  if (stream_batches_left_ == 0) return;
  if (--stream_batches_left_ % batches_between_looks == 0) stage_.notify();
  const std::uint32_t last = sends_.ledger.reached() + stream_depth_ - 1;
  wanted_ = std::max(wanted_, (last / signal_interval_ + 1) * signal_interval_);
}

void Connection::refill() {
  if (stopped_ || broken_ || traffic_ == Traffic::never_connected) return;
  const Ledger& sent = sends_.ledger;
  const Ledger& received = receives_.ledger;
  std::uint32_t limit = std::min(wanted_, sent.reached() + window_);
  if (receives()) {
    post_receives(received.reached() + window_ - received.posted());
    limit = std::min(limit, received.posted());
  }
  if (limit > sent.posted()) post_sends(limit - sent.posted());
}

void Connection::post_receives(std::uint32_t count) {
  if (count == 0) return;
  ibv_sge target = word(1);
  std::array<ibv_recv_wr, widest_window> requests;
  for (std::uint32_t index = 0; index < count; ++index) {
    requests.at(index) = {.wr_id = wr_id(receives_.ledger.posted() + index, true),
                          .next = index + 1 < count ? &requests.at(index + 1) : nullptr,
                          .sg_list = &target,
                          .num_sge = 1};
  }
  ibv_recv_wr* refused = requests.data();
  const int error = srq_ ? ibv_post_srq_recv(srq_.get(), requests.data(), &refused)
                         : ibv_post_recv(qp_.get(), requests.data(), &refused);
  receives_.ledger.post(error == 0 ? count : refused - requests.data());
  if (error != 0) note_refusal(error);
}

void Connection::post_sends(std::uint32_t count) {
  ibv_sge source = word(0);
  std::array<ibv_send_wr, widest_window> requests;
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::uint32_t number = sends_.ledger.posted() + index;
    ibv_send_wr& request = requests.at(index) = {};
    request.wr_id = wr_id(number, false);
    request.next = index + 1 < count ? &requests.at(index + 1) : nullptr;
    request.sg_list = &source;
    request.num_sge = 1;
    request.opcode = traffic_ == Traffic::writes ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
    request.send_flags = sends_.ledger.signalled(number) ? IBV_SEND_SIGNALED : 0;
    request.wr.rdma = {word(1).addr, region_->rkey};
  }
  if (std::exchange(spoil_next_send_, false)) {
    requests.front().opcode = IBV_WR_RDMA_WRITE;
    requests.front().wr.rdma.remote_addr += sizeof(memory_);  // Outside the region.
  }
  ibv_send_wr* refused = requests.data();
  const int error = ibv_post_send(qp_.get(), requests.data(), &refused);
  sends_.ledger.post(error == 0 || refused == nullptr ? count : refused - requests.data());
  if (error != 0) note_refusal(error);
}

void Connection::note_refusal(int error) {
  broken_ = true;
  if (sabotaged_ || stage_.killed) return;
  violation(Count::other_violations,
            "the device refused a request: " + std::generic_category().message(std::abs(error)));
}

void Connection::take(const CheckedQueue& queue, std::span<const ibv_wc> entries,
                      std::uint64_t time) {
  const std::lock_guard lock(mutex_);
  if (time >= released_at_ && !may_deliver_after_release(queue)) {
    violation(Count::unsafe_releases,
              "completions were handled after it was declared safe, on " + queue.description());
  }
  for (const ibv_wc& entry : entries) {
    const auto id = std::bit_cast<RequestId>(entry.wr_id);
    WorkQueue& side = id.is_receive != 0 ? receives_ : sends_;
    const bool success = entry.status == IBV_WC_SUCCESS;
    std::optional<Count> wrong =
        &side.queue == &queue ? side.ledger.complete(id.number, success) : Count::other_violations;
    if (!success && !std::exchange(broken_, true) && !sabotaged_ && !stopped_) {
      wrong = Count::uncontained;
    }
    if (wrong) {
      violation(*wrong, (id.is_receive != 0 ? "receive " : "send ") + std::to_string(id.number) +
                            " (" + ibv_wc_status_str(entry.status) + ") on " + queue.description());
    }
  }
  feed_stream();
  refill();
  if (count_awaited() == 0) stage_.notify();
}

unsigned Connection::awaited() const {
  const std::lock_guard lock(mutex_);
  return count_awaited();
}

unsigned Connection::count_awaited() const {
  if (stopped_ || broken_ || sabotaged_ || (traffic_ != Traffic::writes && !receives())) return 0;
  const std::uint32_t posted = sends_.ledger.posted();
  return posted / signal_interval_ - sends_.ledger.reached() / signal_interval_ +
         (receives() ? posted - receives_.ledger.reached() : 0);
}

}  // namespace cqrt::soak

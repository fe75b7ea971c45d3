#include "benchmarks/workload/ping_pong.h"

namespace cqrt::bench {
namespace {

// Receives have the lower lanes of the sequence check, and signalled sends the next one.
constexpr std::uint64_t send_lane = Player::receives;

}  // namespace

void Player::attach(const Endpoint& endpoint) {
  Flow::attach(endpoint);
  for (unsigned lane = 0; lane < receives; ++lane) post_receive(lane);
}

void Player::post_receive(std::uint64_t number) {
  ibv_sge byte{.addr = endpoint().target, .length = 1, .lkey = endpoint().lkey};
  ibv_recv_wr request{.wr_id = number, .next = nullptr, .sg_list = &byte, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int error = ibv_post_recv(endpoint().qp, &request, &refused); error != 0) {
    fail_to_post(error);
  }
}

void Player::serve() {
  ibv_sge byte{.addr = endpoint().source, .length = 1, .lkey = endpoint().lkey};
  ibv_send_wr request{};
  request.wr_id = sent_ / signal_interval * check().lanes() + send_lane;
  request.sg_list = &byte;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  if (++sent_ % signal_interval == 0) {
    request.send_flags = IBV_SEND_SIGNALED;
    count_posted(1);
  }
  peer_->count_posted(1);
  sent_at_ = Clock::now();
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(endpoint().qp, &request, &refused); error != 0) {
    fail_to_post(error);
  }
}

void Player::handle(Completions completions) {
  std::uint64_t arrived = 0;
  for (const ibv_wc& completion : completions) {
    // On iWARP, disconnecting flushes the spare receives. A flushed message still counts as lost.
    if (completion.status == IBV_WC_WR_FLUSH_ERR && stopped()) continue;
    if (!check().accept(completion)) continue;
    ++arrived;
    if (completion.wr_id % check().lanes() == send_lane) continue;
    latency_.record(Clock::now() - peer_->sent_at_);
    if (stopped() || check().saw_failure()) continue;
    post_receive(completion.wr_id + check().lanes());
    next_->serve();
  }
  count_handled(arrived);
}

}  // namespace cqrt::bench

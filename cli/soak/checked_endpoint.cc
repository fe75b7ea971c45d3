#include "cli/soak/checked_endpoint.h"

#include <algorithm>
#include <utility>

#include "cli/soak/loopback_qp.h"

namespace cqrt::soak {

CheckedEndpoint::CheckedEndpoint(const std::shared_ptr<Stage>& stage, Home home, unsigned index,
                                 Dice dice)
    : stage_(*stage), home_(std::move(home)), index_(index) {
  const std::lock_guard lock(mutex_);
  for (Request& request : writes_) request.owner = this;
  receive_.owner = this;
  region_.reset(created(testing::reg_mr(stage_.adapter.pd(), memory_.data(), sizeof(memory_),
                                        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
                        "ibv_reg_mr"));
  OwnedQp qp = make_loopback_qp(stage_.adapter, home_.queue.queue().cq(), 2 * window);
  stage_.note_qp_number(qp->qp_num);
  ibv_sge target = first_word();
  const ibv_recv_wr receive{.wr_id = 0, .next = nullptr, .sg_list = &target, .num_sge = 1};
  if (dice.one_in(2)) {
    // Its flush names the QP by number alone, and must not be taken for a later QP's.
    ibv_recv_wr direct = receive;
    ibv_recv_wr* refused = nullptr;
    ibv_post_recv(qp.get(), &direct, &refused);
  }
  endpoint_ = Endpoint(
      home_.queue, qp.get(), [this, stage](ibv_qp* spent) { destroy_qp(spent); },
      [this, stage] { on_closed(); });
  qp_ = qp.release();
  if (!dice.one_in(4)) note_post(receive_, endpoint_.post(receive_, receive));
  unposted_ = dice.below(2 * window);
  refill();
}

void CheckedEndpoint::violation(Count count, const std::string& message) const {
  stage_.violation(count, "endpoint " + std::to_string(index_) + ": " + message);
}

void CheckedEndpoint::write(unsigned count) {
  const std::lock_guard lock(mutex_);
  unposted_ += count;
  refill();
}

ibv_sge CheckedEndpoint::first_word() const {
  return {reinterpret_cast<std::uintptr_t>(memory_.data()), sizeof(std::uint64_t), region_->lkey};
}

ibv_send_wr CheckedEndpoint::write_request(ibv_sge& source) const {
  ibv_send_wr request{};
  request.sg_list = &source;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {source.addr + source.length, region_->rkey};
  return request;
}

void CheckedEndpoint::refill() {
  for (Request& request : writes_) {
    if (unposted_ == 0 || closed_) return;
    if (request.outstanding) continue;
    --unposted_;
    ibv_sge source = first_word();
    note_post(request, endpoint_.post(request, write_request(source)));
  }
}

void CheckedEndpoint::note_post(Request& request, std::error_code refusal) {
  request.outstanding = !refusal;
  if (!refusal) return;
  unposted_ = 0;
  if (healthy()) violation(Count::uncontained, "healthy, but refused a post: " + refusal.message());
}

void CheckedEndpoint::complete(Request& request, const ibv_wc& completion) {
  const std::lock_guard lock(mutex_);
  stage_.tally.add(Count::completions);
  if (closed_) violation(Count::unsafe_releases, "an operation completed after on_closed");
  if (!std::exchange(request.outstanding, false)) {
    violation(Count::duplicated, "an operation completed twice");
  }
  if (completion.status != IBV_WC_SUCCESS && healthy()) {
    violation(Count::uncontained, std::string("healthy, but an operation failed: ") +
                                      ibv_wc_status_str(completion.status));
  }
  refill();
  if (unposted_ == 0) stage_.notify();
}

bool CheckedEndpoint::at_rest() const {
  if (closed_ || !healthy()) return closed_;
  const std::lock_guard lock(mutex_);
  return std::ranges::none_of(writes_, &Request::outstanding);
}

bool CheckedEndpoint::doom() { return healthy() && qp_ != nullptr && !doomed_.exchange(true); }

bool CheckedEndpoint::close() {
  const std::lock_guard lock(mutex_);
  if (!doom()) return false;
  endpoint_.close();
  return true;
}

bool CheckedEndpoint::fail_by_event() {
  const std::lock_guard lock(mutex_);
  if (!doom()) return false;
  stage_.adapter.soft()->raise({.element = {.qp = qp_}, .event_type = IBV_EVENT_QP_FATAL});
  return true;
}

bool CheckedEndpoint::fail_by_bad_write() {
  const std::lock_guard lock(mutex_);
  if (!doom()) return false;
  ibv_sge source = first_word();
  ibv_send_wr direct = write_request(source);
  direct.wr.rdma.remote_addr += sizeof(memory_);  // Outside the region.
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_, &direct, &refused) != 0) {
    violation(Count::other_violations, "the device refused a request");
  }
  return true;
}

void CheckedEndpoint::destroy_qp(ibv_qp* qp) {
  std::unique_lock lock(mutex_);
  if (std::exchange(qp_, nullptr) != qp) {
    return violation(Count::other_violations, "told to destroy a QP twice, or the wrong one");
  }
  lock.unlock();  // The destroy waits for the ack of an event that the host holds.
  testing::destroy_qp(qp);
}

void CheckedEndpoint::on_closed() {
  if (healthy()) violation(Count::uncontained, "closed though it was healthy");
  // First, so that whoever sees this one closed also sees its successor.
  home_.on_closed();
  const std::lock_guard lock(mutex_);
  if (qp_ != nullptr) violation(Count::unsafe_releases, "on_closed ran while its QP existed");
  if (receive_.outstanding || std::ranges::any_of(writes_, &Request::outstanding)) {
    violation(Count::lost, "on_closed ran with an operation outstanding");
  }
  region_.reset();
  if (closed_.exchange(true)) violation(Count::other_violations, "on_closed ran twice");
  stage_.tally.add(Count::endpoints_closed);
  stage_.notify();
}

}  // namespace cqrt::soak

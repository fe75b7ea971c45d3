#include "runtime/connection/adopted_endpoint.h"

#include <array>
#include <cerrno>

#include "runtime/connection/endpoint_set.h"
#include "runtime/device/status.h"

namespace cqrt::detail {

template <typename Request>
int AdoptedEndpoint::link_and_post(Operation& operation, Request request, Time deadline,
                                   Tag tag) noexcept {
  if (in_child()) return ECHILD;
  if (request.next != nullptr) return EINVAL;
  request.wr_id = reinterpret_cast<std::uintptr_t>(&operation);
  Posting& posting = posting_of(operation);

  // Held across the post, so that the QP is not retired under it, and so that the completion
  // waits until this thread has done with the operation.
  const std::lock_guard lock(mutex());
  if (refusing()) return ECANCELED;
  if (posting.endpoint != nullptr) return EBUSY;
  posting.send.wr_id = make_wr_id(&operation, tag);
  posting.deadline.store(deadline, std::memory_order_relaxed);  // The mutex orders it.
  link(posting);
  if (const int error = post_request(qp(), request); error != 0) {
    unlink(posting);
    return error;
  }
  ++list_of(posting).posted;
  if (deadline != Time::max()) review_by(deadline);
  return 0;
}

int AdoptedEndpoint::post(Operation& operation, const ibv_send_wr& request,
                          Time deadline) noexcept {
  ibv_send_wr signalled = request;
  signalled.send_flags |= IBV_SEND_SIGNALED;
  return link_and_post(operation, signalled, deadline, Tag::send);
}

int AdoptedEndpoint::post(Operation& operation, const ibv_recv_wr& request,
                          Time deadline) noexcept {
  return link_and_post(operation, request, deadline, Tag::receive);
}

void AdoptedEndpoint::complete(ibv_wc completion) {
  Posting& posting = posting_of(*reinterpret_cast<Operation*>(completion.wr_id));
  auto& self = static_cast<AdoptedEndpoint&>(*posting.endpoint);
  const ibv_wc_status status = completion.status;
  {
    const std::lock_guard lock(self.mutex());
    self.unlink(posting);
    self.conclude(posting, completion);
    if (self.refusing() && self.sends_.count == 0) self.review_by(Clock::now());
  }
  self.note_status(status);
  call_back(completion);
}

bool AdoptedEndpoint::is_outstanding(std::uint64_t wr_id) {
  const std::lock_guard lock(mutex());
  // In step, so that the oldest of either list is found at once.
  for (std::array next = {sends_.oldest, receives_.oldest}; next[0] || next[1];) {
    for (Posting*& posting : next) {
      if (posting == nullptr) continue;
      if (address_of(*posting) == wr_id) return true;
      posting = posting->next;
    }
  }
  return false;
}

void AdoptedEndpoint::read(EndpointStats& into) const {
  const std::lock_guard lock(mutex());
  into.sends = into.post_calls = sends_.posted;
  into.outstanding = sends_.count;
}

std::optional<EndpointState::Survey> AdoptedEndpoint::survey() {
  const std::lock_guard lock(mutex());
  Survey found{.sends_done = sends_.count == 0};
  for (const Posting* posting : {sends_.oldest, receives_.oldest}) {
    for (; posting != nullptr; posting = posting->next) found.add(*posting);
  }
  return found;
}

void AdoptedEndpoint::wind_up(FirstException& thrown) noexcept {
  while (const std::optional<ibv_wc> flushed = give_up_any()) {
    set_->note_given_up();
    thrown.contain([&] { call_back(*flushed); });
  }
  set_->remove(*this);
}

AdoptedEndpoint::Outstanding& AdoptedEndpoint::list_of(const Posting& posting) {
  return tag_of(posting.send.wr_id) == Tag::send ? sends_ : receives_;
}

void AdoptedEndpoint::link(Posting& posting) {
  Outstanding& list = list_of(posting);
  posting.endpoint = this;
  posting.next = nullptr;
  posting.previous = std::exchange(list.newest, &posting);
  (posting.previous != nullptr ? posting.previous->next : list.oldest) = &posting;
  ++list.count;
}

void AdoptedEndpoint::unlink(Posting& posting) {
  Outstanding& list = list_of(posting);
  (posting.previous != nullptr ? posting.previous->next : list.oldest) = posting.next;
  (posting.next != nullptr ? posting.next->previous : list.newest) = posting.previous;
  posting.endpoint = nullptr;
  --list.count;
}

std::optional<ibv_wc> AdoptedEndpoint::give_up_any() {
  const std::lock_guard lock(mutex());
  Posting* const posting = sends_.oldest != nullptr ? sends_.oldest : receives_.oldest;
  if (posting == nullptr) return std::nullopt;
  ibv_wc flushed{};
  flushed.wr_id = address_of(*posting);
  flushed.status = IBV_WC_WR_FLUSH_ERR;
  flushed.qp_num = qp_num();
  unlink(*posting);
  conclude(*posting, flushed);
  return flushed;
}

}  // namespace cqrt::detail

// How a shared endpoint's requests get to its work queues.

#include <algorithm>
#include <cerrno>
#include <new>

#include "runtime/connection/qp_pool.h"
#include "runtime/connection/requests.h"
#include "runtime/connection/shared_endpoint.h"

namespace cqrt::detail {

/// Copies the request into the operation, which is outstanding from then on.
template <typename Request>
[[gnu::always_inline]] inline int SharedEndpoint::prepare(Operation& operation,
                                                          const Request& request, Time deadline,
                                                          unsigned most_buffers) {
  Posting& posting = posting_of(operation);
  const std::span<const ibv_sge> buffers = buffers_of(request);
  if (in_child()) return ECHILD;
  if (request.next != nullptr || buffers.size() > most_buffers) return EINVAL;
  if (refusing()) return ECANCELED;
  if (posting.endpoint != nullptr) return EBUSY;

  ibv_sge* list = posting.buffers.data();
  if (buffers.size() > posting.buffers.size()) list = new (std::nothrow) ibv_sge[buffers.size()];
  if (list == nullptr) return ENOMEM;
  std::ranges::copy(buffers, list);
  Request& copy = WorkQueue<Request>::request_of(posting);
  copy = request;
  copy.wr_id = make_wr_id(&operation, WorkQueue<Request>::for_sends ? Tag::send : Tag::receive);
  copy.sg_list = list;
  posting.deadline.store(deadline, std::memory_order_relaxed);  // The baton orders it.
  posting.endpoint = this;
  return 0;
}

[[gnu::always_inline]] inline int SharedEndpoint::add_to_chain(CallbackScope& scope,
                                                               Posting& posting,
                                                               Time deadline) noexcept {
  const bool full = sends_.add_to_chain(posting) >= chain_limit_;
  scope.defer(flush_);
  return full || deadline != Time::max() ? finish_post(full, deadline) : 0;
}

[[gnu::noinline]] int SharedEndpoint::finish_post(bool chain_is_full, Time deadline) noexcept {
  if (chain_is_full) flush();
  if (deadline != Time::max()) review_by(deadline);
  return 0;
}

/// The usual send, from a callback and of one buffer, needs no call and no stack frame.
int SharedEndpoint::post(Operation& operation, const ibv_send_wr& request, Time deadline) noexcept {
  Posting& posting = posting_of(operation);
  CallbackScope* const scope = CallbackScope::of(consumer_);
  if (scope == nullptr || request.num_sge != 1 || request.next != nullptr ||
      request.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD || posting.endpoint != nullptr || refusing() ||
      in_child() ||
      ((request.send_flags & IBV_SEND_INLINE) != 0 && request.sg_list->length > inline_bytes_))
      [[unlikely]] {
    return post_any(operation, request, deadline);
  }
  ibv_send_wr& copy = posting.send;
  posting.only_buffer = *request.sg_list;
  copy.wr_id = make_wr_id(&operation, Tag::send);
  copy.next = nullptr;
  copy.sg_list = &posting.only_buffer;
  copy.num_sge = 1;
  copy.opcode = request.opcode;
  copy.send_flags = (request.send_flags & ~IBV_SEND_SIGNALED) | forced_flags_;
  copy.imm_data = request.imm_data;
  copy.wr = request.wr;  // These opcodes use none of the larger fields that follow the next.
  copy.qp_type = request.qp_type;
  posting.deadline.store(deadline, std::memory_order_relaxed);  // The baton orders it.
  posting.endpoint = this;
  return add_to_chain(*scope, posting, deadline);
}

[[gnu::noinline]] int SharedEndpoint::post_any(Operation& operation, const ibv_send_wr& request,
                                               Time deadline) noexcept {
  if ((request.send_flags & IBV_SEND_INLINE) != 0 && request.num_sge > 0 &&
      length_of(request) > inline_bytes_) [[unlikely]] {
    return EINVAL;
  }
  if (const int error = prepare(operation, request, deadline, send_buffers_)) [[unlikely]] {
    return error;
  }
  Posting& posting = posting_of(operation);
  const bool known = request.opcode < completion_opcodes.size();
  posting.send.send_flags = (request.send_flags & ~IBV_SEND_SIGNALED) |
                            (known ? forced_flags_ : unsigned{IBV_SEND_SIGNALED});

  CallbackScope* const scope = CallbackScope::of(consumer_);
  return scope == nullptr ? post_now(sends_, posting, deadline)
                          : add_to_chain(*scope, posting, deadline);
}

int SharedEndpoint::post(Operation& operation, const ibv_recv_wr& request, Time deadline) noexcept {
  if (!receives_) return EINVAL;
  if (const int error = prepare(operation, request, deadline, receive_buffers_)) return error;
  // Never chained, so that it is there before any send that asks for its message.
  return post_now(*receives_, posting_of(operation), deadline);
}

template <typename Request>
[[gnu::noinline]] int SharedEndpoint::post_now(WorkQueue<Request>& queue, Posting& posting,
                                               Time deadline) noexcept {
  using Queue = WorkQueue<Request>;
  const bool is_owner = CallbackScope::of(consumer_) != nullptr;
  // The operation may complete meanwhile, and its callback drop the last handle.
  const std::shared_ptr<EndpointState> self = is_owner ? nullptr : weak_from_this().lock();
  const auto outcome =
      queue.post_now(posting, is_owner ? Queue::Poster::owner : Queue::Poster::other_thread);
  if (outcome == Queue::Outcome::shut) {
    free_buffer_list<Request>(posting);
    posting.endpoint = nullptr;
    return ECANCELED;
  }
  if (outcome == Queue::Outcome::needs_review) deadline = Clock::now();
  if (deadline != Time::max()) review_by(deadline);
  return 0;
}

void SharedEndpoint::flush() noexcept {
  if (in_child()) return;
  // Receives go first, since a send may tell the peer that they are there.
  if (own_pool_ != nullptr) own_pool_->tray.catch_up();
  bool needs_review = receives_ && receives_->flush() == Receives::Outcome::needs_review;
  needs_review |= sends_.flush() == Sends::Outcome::needs_review;
  if (needs_review || (refusing() && sends_.device_is_done())) [[unlikely]] {
    review_by(Clock::now());
  }
}

}  // namespace cqrt::detail

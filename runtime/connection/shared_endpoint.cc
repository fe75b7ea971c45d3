#include "runtime/connection/shared_endpoint.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>
#include <span>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/connection/qp_pool.h"
#include "runtime/connection/srq_pool.h"

namespace cqrt::detail {
namespace {

/// How long the requests before a refused one get to finish.
constexpr Duration linger_after_refusal = std::chrono::seconds(5);

/// By ibv_wr_opcode. A request with any other is always signalled, so the device names its opcode.
constexpr std::array completion_opcodes{
    IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_SEND,      IBV_WC_SEND,    IBV_WC_RDMA_READ,
    IBV_WC_COMP_SWAP,  IBV_WC_FETCH_ADD,  IBV_WC_LOCAL_INV, IBV_WC_BIND_MW, IBV_WC_SEND,
};
static_assert(completion_opcodes.size() == IBV_WR_SEND_WITH_INV + 1);

template <typename Request>
std::span<const ibv_sge> buffers_of(const Request& request) {
  return {request.sg_list, static_cast<unsigned>(request.num_sge)};
}

std::uint64_t length_of(const ibv_send_wr& request) {
  if (request.num_sge == 1) [[likely]] {
    return request.sg_list->length;
  }
  std::uint64_t length = 0;
  for (const ibv_sge& buffer : buffers_of(request)) length += buffer.length;
  return length;
}

template <typename Request>
void free_buffer_list(Posting& posting) {
  const ibv_sge* const list = WorkQueue<Request>::request_of(posting).sg_list;
  if (list != posting.buffers.data()) [[unlikely]] {
    delete[] list;
  }
}

}  // namespace

SharedEndpoint::SharedEndpoint(Parts parts, Home& home, const Shape& shape, OnMessage on_message)
    : EndpointState(std::move(parts)),
      consumer_(queue()->consumer),
      chain_limit_(shape.chains ? longest_chain : 1),
      // Only on an RC QP does a request's success show that of those before it.
      forced_flags_(shape.signals_selectively && reliable() ? 0U : unsigned{IBV_SEND_SIGNALED}),
      send_buffers_(shape.limits.max_send_sge),
      inline_bytes_(shape.limits.max_inline_data),
      receive_buffers_(shape.limits.max_recv_sge),
      takes_receives_(shape.receives != 0 && !on_message),
      sends_(qp(), shape.sends),
      on_message_(std::move(on_message)),
      recipient_(*this, consumer_, queue()->home().services().fork),
      receives_(qp(), shape.receives),
      home_(home),
      entries_(shape.sends + shape.receives) {}

void SharedEndpoint::receive_from(std::shared_ptr<SrqPool> pool, ReturnTray& tray) {
  recipient_.join(std::move(pool), tray);
}

void SharedEndpoint::receive_from(std::shared_ptr<QpPool> pool) {
  own_pool_ = pool.get();
  own_pool_->endpoint = this;
  recipient_.join(std::move(pool), own_pool_->tray);
}

void SharedEndpoint::keep_itself() noexcept {
  handle_ = Access::make<Endpoint>(shared_from_this());
}

bool SharedEndpoint::owns(std::uint64_t buffer) const {
  return own_pool_ != nullptr && own_pool_->owns(buffer);
}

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
  if (buffers.size() == 1) [[likely]] {
    *list = buffers.front();
  } else {
    if (buffers.size() > posting.buffers.size()) list = new (std::nothrow) ibv_sge[buffers.size()];
    if (list == nullptr) return ENOMEM;
    std::ranges::copy(buffers, list);
  }
  Request& copy = WorkQueue<Request>::request_of(posting);
  copy = request;
  copy.wr_id = make_wr_id(&operation, WorkQueue<Request>::for_sends ? Tag::send : Tag::receive);
  copy.sg_list = list;
  posting.deadline.store(deadline, std::memory_order_relaxed);  // The baton orders it.
  posting.endpoint = this;
  return 0;
}

int SharedEndpoint::post(Operation& operation, const ibv_send_wr& request, Time deadline) noexcept {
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
  if (scope == nullptr) return post_now(sends_, posting, deadline);
  if (sends_.add_to_chain(posting) >= chain_limit_) {
    flush();
  } else {
    scope->defer(flush_);
  }
  if (deadline != Time::max()) review_by(deadline);
  return 0;
}

int SharedEndpoint::post(Operation& operation, const ibv_recv_wr& request, Time deadline) noexcept {
  if (!takes_receives_) return EINVAL;
  if (const int error = prepare(operation, request, deadline, receive_buffers_)) return error;
  // Never chained, so that it is there before any send that asks for its message.
  return post_now(receives_, posting_of(operation), deadline);
}

template <typename Request>
[[gnu::noinline]] int SharedEndpoint::post_now(WorkQueue<Request>& queue, Posting& posting,
                                               Time deadline) noexcept {
  using Queue = WorkQueue<Request>;
  const bool is_owner = CallbackScope::of(consumer_) != nullptr;
  // The operation may complete meanwhile, and its callback drop the last handle.
  const std::shared_ptr<EndpointState> self = is_owner ? nullptr : shared_from_this();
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
  bool needs_review = takes_receives_ && receives_.flush() == Receives::Outcome::needs_review;
  needs_review |= sends_.flush() == Sends::Outcome::needs_review;
  if (needs_review || (refusing() && sends_.device_is_done())) [[unlikely]] {
    review_by(Clock::now());
  }
}

void SharedEndpoint::close() noexcept {
  if (CallbackScope::of(consumer_) != nullptr && !refusing()) flush();
  EndpointState::close();
}

void SharedEndpoint::stop_posting() noexcept {
  sends_.shut();
  receives_.shut();
  if (own_pool_ != nullptr) own_pool_->stop();
}

template <typename Request>
[[gnu::always_inline]] inline void SharedEndpoint::finish(Posting& posting, ibv_wc& completion,
                                                          FirstException& thrown) noexcept {
  free_buffer_list<Request>(posting);
  conclude(posting, completion);
  thrown.contain([&] { call_back(completion); });
}

bool SharedEndpoint::on_operation(const ibv_wc& entry, CallbackScope& scope,
                                  FirstException& thrown) {
  if (tag_of(entry.wr_id) != Tag::receive) [[likely]] {
    const Sends::Completed completed = sends_.complete(address_of(entry.wr_id));
    if (completed.postings.empty()) return false;
    scope.defer(flush_);
    complete_sends(completed, entry, thrown);
    return true;
  }
  Posting* const posting = receives_.complete(address_of(entry.wr_id)).postings.front();
  if (posting == nullptr) return false;
  scope.defer(flush_);
  note_status(entry.status);
  ibv_wc completion = entry;
  finish<ibv_recv_wr>(*posting, completion, thrown);
  return true;
}

[[gnu::always_inline]] inline void SharedEndpoint::complete_sends(Sends::Completed completed,
                                                                  const ibv_wc& entry,
                                                                  FirstException& thrown) {
  const bool last_has_entry = tag_of(entry.wr_id) == Tag::send;
  // A request that fails has an entry even if it is unsignalled, so those before this one have
  // succeeded. That no longer follows after a failure, or if an entry may have been lost.
  ibv_wc_status earlier = IBV_WC_SUCCESS;
  if (entry.status != IBV_WC_SUCCESS) [[unlikely]] {
    if (std::exchange(send_failed_, true) || !completed.in_order ||
        queue()->faults.has(Fault::overrun)) {
      earlier = IBV_WC_WR_FLUSH_ERR;
    }
    qp_failed_first_ |= last_has_entry && entry.status != IBV_WC_WR_FLUSH_ERR;
    note_status(entry.status);
  }
  ibv_wc completion{};
  completion.qp_num = entry.qp_num;
  while (Posting* const posting = completed.postings.pop()) {
    if (completed.postings.empty() && last_has_entry) {
      completion = entry;
    } else {
      completion.status = earlier;
      completion.opcode = completion_opcodes[posting->send.opcode];
      completion.byte_len = static_cast<std::uint32_t>(length_of(posting->send));
    }
    finish<ibv_send_wr>(*posting, completion, thrown);
  }
}

void SharedEndpoint::on_receive(const ibv_wc& entry, CallbackScope& scope, FirstException& thrown) {
  scope.defer(*recipient_.tray());
  if (entry.status != IBV_WC_SUCCESS) [[unlikely]] {
    return on_failed_receive(entry);
  }
  thrown.contain([&] { on_message_(handle_, recipient_.make_message(entry)); });
}

void SharedEndpoint::on_failed_receive(const ibv_wc& entry) {
  if (entry.status == IBV_WC_LOC_LEN_ERR) {
    warn("the peer sent more than the " + std::to_string(recipient_.tray()->pool->shape().size) +
         " bytes that a receive buffer holds; send less, or make the buffers larger");
  } else if (entry.status != IBV_WC_WR_FLUSH_ERR) {
    warn(std::string("a receive has failed: ") + ibv_wc_status_str(entry.status));
  }
  note_status(entry.status);  // First, so that the buffer is not posted to a QP that has failed.
  recipient_.tray()->add_unused(entry);
}

std::optional<EndpointState::Survey> SharedEndpoint::survey() {
  Survey found;
  const bool whole = receives_.survey(found.deadline) && sends_.survey(found.deadline);
  shut_down_if_refused();
  if (!whole) return std::nullopt;
  found.sends_done = sends_.device_is_done();  // The survey has posted all that there is room for.
  return found;
}

/// What was posted after a refused request may depend on it, and must not go out without it.
void SharedEndpoint::shut_down_if_refused() {
  const int send_error = sends_.refusal().error;
  const int receive_error = own_pool_ != nullptr ? own_pool_->refusal() : receives_.refusal().error;
  if ((send_error == 0 && receive_error == 0) || std::exchange(refusal_told_, true)) return;
  if (send_error == ECANCELED || receive_error == ECANCELED) return close();
  if (!refusing()) {
    warn(call_failed("it closes", send_error != 0 ? "ibv_post_send" : "ibv_post_recv",
                     send_error != 0 ? send_error : receive_error,
                     "post only requests that the device supports, and send only while the QP is "
                     "connected")
             .what());
  }
  shutdown(linger_after_refusal);
}

template <typename Request>
void SharedEndpoint::give_up(WorkQueue<Request>& queue, FirstException& thrown) noexcept {
  const auto refusal = queue.refusal();
  for (Fifo<Posting> left = queue.give_up(); Posting* const posting = left.pop();) {
    ibv_wc completion{};
    completion.qp_num = qp_num();
    completion.status = IBV_WC_WR_FLUSH_ERR;
    if (address_of(*posting) == refusal.operation && refusal.error != ECANCELED &&
        !qp_failed_first_) {
      completion.status = IBV_WC_GENERAL_ERR;
      completion.vendor_err = static_cast<std::uint32_t>(refusal.error);
    }
    finish<Request>(*posting, completion, thrown);
  }
}

void SharedEndpoint::wind_up(FirstException& thrown) noexcept {
  give_up(sends_, thrown);
  give_up(receives_, thrown);
  CallbackScope::current()->catch_up();  // Nothing that is deferred may outlive this endpoint.
  home_.remove(*this);
  own_pool_ = nullptr;
  recipient_.leave();
  handle_ = {};
}

void SharedEndpoint::read(EndpointStats& into) const {
  sends_.read(into);
  into.messages = recipient_.messages();
  into.messages_held = recipient_.held();
}

}  // namespace cqrt::detail

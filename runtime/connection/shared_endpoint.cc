#include "runtime/connection/shared_endpoint.h"

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/connection/qp_pool.h"
#include "runtime/connection/requests.h"
#include "runtime/connection/srq_pool.h"

namespace cqrt::detail {
namespace {

/// How long the requests before a refused one get to finish.
constexpr Duration linger_after_refusal = std::chrono::seconds(5);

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
      sends_(qp(), shape.sends),
      receives_(shape.receives != 0 && !on_message
                    ? std::make_unique<Receives>(qp(), shape.receives)
                    : nullptr),
      on_message_(std::move(on_message)),
      recipient_(*this, consumer_, queue()->home().services().fork),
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

void SharedEndpoint::close() noexcept {
  if (CallbackScope::of(consumer_) != nullptr && !refusing()) flush();
  EndpointState::close();
}

void SharedEndpoint::stop_posting() noexcept {
  sends_.shut();
  if (receives_) receives_->shut();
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
  if (!receives_) return false;
  Posting* const posting = receives_->complete(address_of(entry.wr_id)).postings.front();
  if (posting == nullptr) return false;
  scope.defer(flush_);
  note_status(entry.status);
  ibv_wc completion = entry;
  completion.wr_id = address_of(entry.wr_id);
  finish<ibv_recv_wr>(*posting, completion, thrown);
  return true;
}

/// A request that fails has an entry even if it is unsignalled, so those before this one have
/// succeeded. That no longer follows after a failure, or if an entry may have been lost.
[[gnu::noinline]] bool SharedEndpoint::proves_earlier_sends(const ibv_wc& failed, bool in_order) {
  qp_failed_first_ |= tag_of(failed.wr_id) == Tag::send && failed.status != IBV_WC_WR_FLUSH_ERR;
  note_status(failed.status);
  return !std::exchange(send_failed_, true) && in_order && !queue()->faults.has(Fault::overrun);
}

[[gnu::always_inline]] inline void SharedEndpoint::complete_sends(Sends::Completed completed,
                                                                  const ibv_wc& entry,
                                                                  FirstException& thrown) {
  const bool proven =
      entry.status == IBV_WC_SUCCESS || proves_earlier_sends(entry, completed.in_order);
  const bool last_has_entry = tag_of(entry.wr_id) == Tag::send;
  ibv_wc completion{};
  while (Posting* const posting = completed.postings.pop()) {
    if (completed.postings.empty() && last_has_entry) {
      completion = entry;
    } else {
      describe_success(posting->send, entry.qp_num, completion);
      if (!proven) completion.status = IBV_WC_WR_FLUSH_ERR;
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
  const bool whole =
      (!receives_ || receives_->survey(found.deadline)) && sends_.survey(found.deadline);
  shut_down_if_refused();
  if (!whole) return std::nullopt;
  found.sends_done = sends_.device_is_done();  // The survey has posted all that there is room for.
  return found;
}

/// What was posted after a refused request may depend on it, and must not go out without it.
void SharedEndpoint::shut_down_if_refused() {
  const int send_error = sends_.refusal().error;
  int receive_error = receives_ ? receives_->refusal().error : 0;
  if (own_pool_ != nullptr) receive_error = own_pool_->refusal();
  if ((send_error == 0 && receive_error == 0) || std::exchange(refusal_told_, true)) return;
  if (send_error == ECANCELED || receive_error == ECANCELED) return close();
  const bool is_news = !refusing();
  shutdown(linger_after_refusal);  // First, since the log line needs memory.
  if (is_news) {
    warn(call_failed("it closes", send_error != 0 ? "ibv_post_send" : "ibv_post_recv",
                     send_error != 0 ? send_error : receive_error,
                     "post only requests that the device supports, and send only while the QP is "
                     "connected")
             .what());
  }
}

template <typename Request>
void SharedEndpoint::give_up(WorkQueue<Request>& queue, FirstException& thrown) noexcept {
  const auto refusal = queue.refusal();
  for (Fifo<Posting> left = queue.give_up(); Posting* const posting = left.pop();) {
    ibv_wc completion{};
    completion.wr_id = address_of(*posting);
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
  if (receives_) give_up(*receives_, thrown);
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

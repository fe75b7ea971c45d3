// The handles of per-request callbacks, as <cqrt/operation.h> declares them.

#include <cqrt/operation.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/connection/adopted_endpoint.h"
#include "runtime/connection/endpoint_set.h"
#include "runtime/core/core_state.h"
#include "runtime/delivery/callback_scope.h"

namespace cqrt {
namespace {

using detail::Access;

bool in_child(const QueueRef& queue) {
  return Access::state(queue)->home().services().fork.in_child();
}

}  // namespace

void Operation::abort_for_early_destruction() noexcept {
  (void)std::fputs(
      "cqrt: an Operation, or a coroutine that awaits one, was destroyed while its request was "
      "outstanding; close the Endpoint and let it complete first\n",
      stderr);
  std::abort();
}

OperationQueue::OperationQueue(Runtime& runtime, const Device& device, QueueOptions options)
    // `create_queue` refuses an empty Device.
    : endpoints_(std::make_shared<detail::EndpointSet>(device ? Access::state(device)->events()
                                                              : nullptr)) {
  if (options.on_completions || options.on_entries) {
    throw detail::make_error(EINVAL,
                             "OperationQueue: its completions go to the Operations, so "
                             "`on_completions` or `on_entries` would never run; leave both empty");
  }
  options.on_completions = [set = endpoints_](Batch batch) {
    const detail::CallbackScope scope(*detail::BatchBuffer::of(batch.begin()).consumer);
    set->on_completions(batch);
  };
  options.on_error = [set = endpoints_, tell = std::move(options.on_error)](const Error& error) {
    set->on_error(error);
    if (!tell) throw detail::QueueFaults::Unheard();
    tell(error);
  };
  options.on_closed = [set = endpoints_,
                       tell = std::move(options.on_closed)](std::error_code error) {
    detail::FirstException thrown;
    set->on_closed(thrown);
    if (tell) thrown.contain([&] { tell(error); });
    thrown.rethrow();
  };
  queue_ = runtime.create_queue(device, std::move(options));
}

OperationQueue& OperationQueue::operator=(OperationQueue&& other) noexcept {
  if (this == &other) return *this;
  close();
  queue_ = std::move(other.queue_);  // First: it waits for callbacks, which may call `close`.
  endpoints_ = std::move(other.endpoints_);
  return *this;
}

OperationQueue::~OperationQueue() { close(); }

void OperationQueue::close() const noexcept {
  // Copies, since a callback may destroy this object before the call returns.
  const QueueRef queue = queue_;
  const auto endpoints = endpoints_;
  if (!queue || in_child(queue)) return;
  endpoints->close_all(ECANCELED);
  queue.close();
}

Endpoint::Endpoint(const OperationQueue& queue, ibv_qp* qp, std::function<void(ibv_qp*)> destroy_qp,
                   std::function<void()> on_closed) {
  const auto refuse = [](int error, const char* reason) {
    throw detail::make_error(error, std::string("Endpoint: ") + reason);
  };
  const char* const closed = "its queue has closed or failed; create another for this QP";
  if (qp == nullptr || !destroy_qp) {
    refuse(EINVAL, "pass a QP and the call that destroys it, such as ibv_destroy_qp");
  }
  const ibv_cq* const cq = queue.queue_.cq();
  if (cq == nullptr) refuse(ECANCELED, closed);
  if (in_child(queue.queue_)) refuse(ECHILD, "a child of fork() cannot use the queue");
  if (qp->send_cq != cq || qp->recv_cq != cq) {
    refuse(EINVAL, "the QP completes on another CQ; set both send_cq and recv_cq to the queue's");
  }
  if (qp->srq != nullptr) {
    refuse(EINVAL,
           "the receives of an SRQ cannot be Operations; open the endpoint with SharedQueues and "
           "SharedReceives");
  }

  const auto& shared_queue = Access::state(queue.queue());
  auto state = std::make_shared<detail::AdoptedEndpoint>(
      detail::EndpointState::Parts{
          .queue = shared_queue,
          .retirements = *detail::CoreState::of(*shared_queue).links().retirements,
          .events = queue.endpoints_->events(),
          .qp = qp,
          .destroy_qp = std::move(destroy_qp),
          .on_closed = std::move(on_closed)},
      queue.endpoints_);
  const int error = queue.endpoints_->add(state);
  if (error == EEXIST) refuse(EINVAL, "the QP already has an Endpoint; copy that handle");
  if (error != 0) refuse(error, closed);
  state_ = std::move(state);
}

int Endpoint::post_request(Operation& operation, const ibv_send_wr& request,
                           Deadline deadline) const noexcept {
  return state_ ? state_->post(operation, request, deadline.time) : ECANCELED;
}

int Endpoint::post_request(Operation& operation, const ibv_recv_wr& request,
                           Deadline deadline) const noexcept {
  return state_ ? state_->post(operation, request, deadline.time) : ECANCELED;
}

ibv_qp* Endpoint::qp() const noexcept { return state_ ? state_->qp() : nullptr; }

QueueRef Endpoint::queue() const noexcept {
  return state_ ? Access::make<QueueRef>(state_->queue()) : QueueRef();
}

const std::string& Endpoint::name() const noexcept {
  static const std::string none;
  return state_ ? state_->name() : none;
}

EndpointStats Endpoint::stats() const noexcept {
  return state_ ? state_->stats() : EndpointStats{};
}

void Endpoint::shutdown(std::chrono::nanoseconds linger) const noexcept {
  if (const auto state = state_) state->shutdown(linger);  // A copy, as in `close`.
}

void Endpoint::close() const noexcept {
  // A copy, since `on_closed` may destroy this handle before the call returns.
  if (const auto state = state_) state->close();
}

}  // namespace cqrt

// The queue's handles, as <cqrt/queue.h> and <cqrt/batch.h> declare them.

#include <cqrt/queue.h>

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/thread.h"
#include "runtime/core/core_state.h"

namespace cqrt {
namespace {

using detail::BatchBuffer;
using detail::CoreState;
using detail::errno_code;
using detail::QueueState;
using detail::Role;

/// Why no call can be made on this handle, or 0.
int unusable(const std::shared_ptr<QueueState>& queue) {
  if (!queue) return ECANCELED;
  return queue->home().services().fork.in_child() ? ECHILD : 0;
}

/// `call` returns whether the queue accepted it.
std::error_code submit(const auto& call) {
  return detail::unless_out_of_memory(
      [&] { return call() ? std::error_code() : errno_code(ECANCELED); });
}

std::error_code retire_qp(const std::shared_ptr<QueueState>& queue, detail::RetireRequest request) {
  return detail::unless_out_of_memory(
      [&] { return CoreState::of(*queue).links().retirements->retire(queue, std::move(request)); });
}

std::shared_ptr<QueueState> queue_of(const BatchBuffer& buffer) {
  return static_cast<QueueState&>(buffer.consumer->owner()).shared_from_this();
}

bool blocking_would_deadlock(const QueueState& queue) {
  const Role role = detail::this_thread_role().role;
  return role == Role::core || role == Role::housekeeper ||
         (queue.home().host_driven() && CoreState::of(queue).seat().drove_last());
}

/// What destroying its owner does to a queue.
void end(const std::shared_ptr<QueueState>& queue) {
  if (unusable(queue) != 0) return;
  queue->lifecycle.orphan();
  queue->consumer.discard();
  detail::Closer::request(*queue);
  if (detail::this_thread_role().role != Role::host) return;
  if (queue->home().host_driven()) {
    // The next turn may be this very thread's to take.
    CoreState::of(*queue).seat().wait_out_turn();
  } else {
    queue->lifecycle.wait_until_closed();
  }
}

}  // namespace

ibv_cq* QueueRef::cq() const noexcept { return state_ ? state_->cq.handle() : nullptr; }

const std::string& QueueRef::name() const noexcept {
  static const std::string none;
  return state_ ? state_->name() : none;
}

unsigned QueueRef::core() const noexcept { return state_ ? state_->home().index() : 0; }

QueueStats QueueRef::stats() const { return state_ ? state_->stats() : QueueStats{}; }

bool QueueRef::in_place() const noexcept { return state_ && state_->in_place(); }

void QueueRef::close() const noexcept {
  // A copy, since `on_closed` may destroy this handle before the call returns.
  if (const auto queue = state_; unusable(queue) == 0) queue->close();
}

std::error_code QueueRef::retire(ibv_qp* qp, std::function<void(std::error_code)> done,
                                 std::chrono::nanoseconds limit) const {
  const auto queue = state_;
  if (const int error = unusable(queue); error != 0) return errno_code(error);
  if (qp == nullptr || !done) return errno_code(EINVAL);
  return retire_qp(queue, {.qp = qp, .done = std::move(done), .limit = limit});
}

std::error_code QueueRef::release(ibv_qp* qp, std::function<void(ibv_qp*)> destroy_qp,
                                  std::function<void()> released,
                                  std::chrono::nanoseconds limit) const {
  const auto queue = state_;
  if (const int error = unusable(queue); error != 0) return errno_code(error);
  if (qp == nullptr || !destroy_qp || !released) return errno_code(EINVAL);
  return retire_qp(queue, {.qp = qp,
                           .destroy_qp = std::move(destroy_qp),
                           .released = std::move(released),
                           .limit = limit});
}

std::error_code QueueRef::fence(std::function<void()> done) const {
  const auto queue = state_;
  if (const int error = unusable(queue); error != 0) return errno_code(error);
  if (!done) return errno_code(EINVAL);
  return submit([&] { return queue->fence(std::move(done)); });
}

std::error_code QueueRef::post(std::function<void()> function) const {
  const auto queue = state_;
  if (const int error = unusable(queue); error != 0) return errno_code(error);
  if (!function) return errno_code(EINVAL);
  return submit([&] { return queue->post(std::move(function)); });
}

std::error_code QueueRef::resize(unsigned depth) const {
  const auto queue = state_;
  if (const int error = unusable(queue); error != 0) return errno_code(error);
  return depth == 0 ? errno_code(EINVAL) : queue->resize(depth);
}

WaitResult QueueRef::wait(std::span<ibv_wc> out, std::chrono::nanoseconds timeout) const noexcept {
  const auto queue = state_;  // Another thread may destroy the Queue to end the wait.
  if (const int error = unusable(queue); error != 0) return {.error = errno_code(error)};
  detail::WaitList* const waiters = queue->consumer.waiters();
  if (waiters == nullptr || out.empty()) return {.error = errno_code(EINVAL)};
  if (timeout > std::chrono::nanoseconds::zero() && blocking_would_deadlock(*queue)) {
    return {.error = errno_code(EDEADLK)};
  }
  const WaitResult result =
      waiters->take(out, detail::deadline_after(detail::Clock::now(), timeout));
  // What has arrived since is dropped, rather than have a fence wait for this waiter.
  if (result.error.value() == ECANCELED && waiters->dismiss()) queue->consumer.discard();
  return result;
}

Queue::Queue(Queue&& other) noexcept
    : QueueRef(std::move(other.state_)), owned_(std::move(other.owned_)) {}

Queue& Queue::operator=(Queue&& other) noexcept {
  if (this == &other) return *this;
  Queue taken(std::move(other));
  end(std::exchange(owned_, std::move(taken.owned_)));
  state_ = taken.state_;  // Only now, since the old queue's callbacks may use this handle.
  return *this;
}

Queue::~Queue() { end(owned_); }

QueueRef Batch::queue() const noexcept {
  return detail::Access::make<QueueRef>(queue_of(BatchBuffer::of(entries_)));
}

Lease Batch::keep() const noexcept {
  Lease lease;
  lease.entries_ = {entries_, size_};
  lease.buffer_ = &BatchBuffer::of(entries_);
  lease.queue_ = queue_of(*lease.buffer_);
  lease.buffer_->consumer->keep(*lease.buffer_);
  return lease;
}

Lease::Lease(Lease&& other) noexcept
    : entries_(std::exchange(other.entries_, {})),
      buffer_(std::exchange(other.buffer_, nullptr)),
      queue_(std::move(other.queue_)) {}

Lease& Lease::operator=(Lease&& other) noexcept {
  Lease taken(std::move(other));
  std::swap(entries_, taken.entries_);
  std::swap(buffer_, taken.buffer_);
  std::swap(queue_, taken.queue_);
  return *this;
}

Lease::~Lease() {
  if (buffer_ != nullptr) buffer_->consumer->disown(*buffer_);
}

}  // namespace cqrt

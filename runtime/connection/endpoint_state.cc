#include "runtime/connection/endpoint_state.h"

#include <array>
#include <cerrno>
#include <utility>

#include "runtime/connection/endpoint_set.h"
#include "runtime/device/status.h"

namespace cqrt::detail {
namespace {

constexpr Duration retire_limit = std::chrono::seconds(5);  // As the default of QueueRef::release.

}  // namespace

EndpointState::EndpointState(std::shared_ptr<EndpointSet> set, std::shared_ptr<QueueState> queue,
                             std::shared_ptr<Retirements> retirements, ibv_qp* qp,
                             std::function<void(ibv_qp*)> destroy_qp,
                             std::function<void()> on_closed)
    : set_(std::move(set)),
      queue_(std::move(queue)),
      retirements_(std::move(retirements)),
      fork_(queue_->home().services().fork),
      qp_(qp),
      qp_num_(qp->qp_num),
      reliable_(qp->qp_type == IBV_QPT_RC),
      destroy_qp_(std::move(destroy_qp)),
      on_closed_(std::move(on_closed)) {}

template <typename Request>
int EndpointState::link_and_post(Operation& operation, Request& request,
                                 Outstanding& list) noexcept {
  if (fork_.in_child()) return ECHILD;
  if (request.next != nullptr) return EINVAL;
  request.wr_id = reinterpret_cast<std::uintptr_t>(&operation);

  // Held across the post, so that the QP is not retired under it, and so that the completion
  // waits until this thread has done with the operation.
  const std::lock_guard lock(mutex_);
  if (closing_) return ECANCELED;
  if (operation.endpoint_ != nullptr) return EBUSY;
  link(operation, list);
  const int error = post_request(qp_, request);
  if (error != 0) unlink(operation);
  return error;
}

int EndpointState::post(Operation& operation, ibv_send_wr& request) noexcept {
  request.send_flags |= IBV_SEND_SIGNALED;
  return link_and_post(operation, request, sends_);
}

int EndpointState::post(Operation& operation, ibv_recv_wr& request) noexcept {
  return link_and_post(operation, request, receives_);
}

void EndpointState::complete(const ibv_wc& completion) {
  auto& operation = *reinterpret_cast<Operation*>(completion.wr_id);
  EndpointState& self = *operation.endpoint_;
  {
    const std::lock_guard lock(self.mutex_);
    self.unlink(operation);
  }
  self.note_status(completion);
  operation.on_complete(completion);
}

void EndpointState::note_status(const ibv_wc& completion) noexcept {
  // Left open, it would take a later receive, which Soft-RoCE would keep for ever.
  if (completion.status != IBV_WC_SUCCESS &&
      (reliable_ || completion.status == IBV_WC_WR_FLUSH_ERR)) {
    close();
  }
}

bool EndpointState::is_outstanding(std::uint64_t wr_id) {
  const std::lock_guard lock(mutex_);
  // In step, so that the oldest of either list is found at once.
  for (std::array next = {sends_.oldest, receives_.oldest}; next[0] || next[1];) {
    for (Operation*& operation : next) {
      if (operation == nullptr) continue;
      if (reinterpret_cast<std::uintptr_t>(operation) == wr_id) return true;
      operation = operation->newer_;
    }
  }
  return false;
}

bool EndpointState::qp_has_failed() {
  const std::lock_guard lock(mutex_);
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  return !closing_ && Verbs::of(qp_->context).query_qp(qp_, state, sizes) == 0 &&
         state == IBV_QPS_ERR;
}

void EndpointState::close() noexcept {
  if (fork_.in_child()) return;
  const std::lock_guard lock(mutex_);
  if (std::exchange(closing_, true)) return;
  // Refused only by a closing queue, whose `on_closed` then ends the endpoint.
  retirements_->retire(queue_,
                       {.qp = qp_,
                        .destroy_qp = [self = shared_from_this()](ibv_qp*) { self->destroy_qp(); },
                        .released = [self = shared_from_this()] { self->on_released(); },
                        .limit = retire_limit});
}

void EndpointState::on_released() {
  FirstException thrown;
  end(thrown);
  set_->remove(*this);
  thrown.rethrow();
}

void EndpointState::end(FirstException& thrown) noexcept {
  thrown.contain([this] { destroy_qp(); });
  while (Operation* const operation = take_any()) {
    set_->note_given_up();
    ibv_wc flushed{};
    flushed.wr_id = reinterpret_cast<std::uintptr_t>(operation);
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    flushed.qp_num = qp_num_;
    thrown.contain([&] { operation->on_complete(flushed); });
  }
  if (const auto on_closed = std::exchange(on_closed_, nullptr)) thrown.contain(on_closed);
}

void EndpointState::destroy_qp() {
  const auto destroy = std::exchange(destroy_qp_, nullptr);
  if (!destroy) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  set_->disown(qp_);
  destroy(qp_);
}

void EndpointState::link(Operation& operation, Outstanding& list) {
  operation.endpoint_ = this;
  operation.newer_ = nullptr;
  operation.older_ = std::exchange(list.newest, &operation);
  (operation.older_ != nullptr ? operation.older_->newer_ : list.oldest) = &operation;
}

void EndpointState::unlink(Operation& operation) {
  // Which list it is on matters only if it is at an end, and then that end names it.
  Outstanding& list =
      sends_.oldest == &operation || sends_.newest == &operation ? sends_ : receives_;
  (operation.older_ != nullptr ? operation.older_->newer_ : list.oldest) = operation.newer_;
  (operation.newer_ != nullptr ? operation.newer_->older_ : list.newest) = operation.older_;
  operation.endpoint_ = nullptr;
}

Operation* EndpointState::take_any() {
  const std::lock_guard lock(mutex_);
  Operation* const operation = sends_.oldest != nullptr ? sends_.oldest : receives_.oldest;
  if (operation != nullptr) unlink(*operation);
  return operation;
}

}  // namespace cqrt::detail

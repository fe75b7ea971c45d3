#include "runtime/connection/endpoint_state.h"

#include <utility>

#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

constexpr Duration retire_limit = std::chrono::seconds(5);  // As the default of QueueRef::release.
constexpr Duration another_threads_post = std::chrono::microseconds(50);
constexpr Duration between_looks_at_a_fence = std::chrono::milliseconds(100);

}  // namespace

EndpointState::EndpointState(Parts parts)
    : fork_(parts.queue->home().services().fork),
      reliable_(parts.qp->qp_type == IBV_QPT_RC),
      qp_num_(parts.qp->qp_num),
      qp_(parts.qp),
      queue_(std::move(parts.queue)),
      retirements_(parts.retirements),
      events_(std::move(parts.events)),
      name_(std::move(parts.name)),
      destroy_qp_(std::move(parts.destroy_qp)),
      on_closed_(std::move(parts.on_closed)),
      timers_(queue_->timers()),
      // A late post may set the timer of an endpoint that has ended, and is being destroyed.
      review_{.callback = [this] {
        if (const auto self = weak_from_this().lock()) self->review();
      }} {}

std::string EndpointState::label() const {
  return "endpoint " + (name_.empty() ? "of QP " + std::to_string(qp_num_) : quote(name_));
}

EndpointStats EndpointState::stats() const {
  EndpointStats stats;
  if (!in_child()) read(stats);
  return stats;
}

void EndpointState::warn(const std::string& text) const {
  queue_->home().services().log.write(LogLevel::warning, label() + ": " + text);
}

bool EndpointState::qp_has_failed() {
  const std::lock_guard lock(mutex_);
  return !closing_ && is_in_error_state(qp());
}

void EndpointState::set_deadline(Operation& operation, Time deadline) noexcept {
  posting_of(operation).deadline.store(deadline);  // seq_cst: see QueueTimers::start_by.
  review_by(deadline);
}

void EndpointState::review() {
  // Before the survey, which then sees every post that came before the shutdown.
  std::unique_lock lock(mutex_);
  if (closing_) return;
  const Time lingers_until = lingers_until_;
  const bool lingering = refusing();
  lock.unlock();

  const std::optional<Survey> found = survey();
  const Time now = Clock::now();
  if (now >= lingers_until || (lingering && found && found->sends_done)) return close();
  if (!found) return review_by(now + another_threads_post);
  review_by(lingers_until);
  found->deadline > now ? review_by(found->deadline) : suspect_lateness(now);
}

/// The completion may be waiting in the CQ, behind a slow callback, so a fence comes first.
void EndpointState::suspect_lateness(Time now) {
  if (queue_->faults.any()) return judge_lateness(now);  // No fence passes while polls fail.
  review_by(now + between_looks_at_a_fence);
  if (fence_pending_) return;
  fence_pending_ = queue_->fence([self = shared_from_this(), now] {
    self->fence_pending_ = false;
    self->judge_lateness(now);
  });
}

void EndpointState::judge_lateness(Time asked) {
  const std::optional<Survey> found = survey();
  if (!found || found->deadline > asked) return review_by(Clock::now());
  {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
  }
  timed_out_at_ = Clock::now();
  warn("a request has missed its deadline, so the endpoint closes");
  close();
}

void EndpointState::shutdown(Duration linger) noexcept {
  if (in_child()) return;
  const Time now = Clock::now();
  const std::lock_guard lock(mutex_);
  if (closing_) return;
  refusing_.store(true, std::memory_order_relaxed);
  lingers_until_ = std::min(lingers_until_, deadline_after(now, linger));
  review_by(now);
}

bool EndpointState::begin_close() noexcept {
  if (std::exchange(closing_, true)) return false;
  refusing_.store(true, std::memory_order_relaxed);
  stop_posting();
  return true;
}

void EndpointState::close() noexcept {
  if (in_child()) return;
  const std::lock_guard lock(mutex_);
  if (!begin_close()) return;
  const auto self = weak_from_this().lock();
  const auto released = [self] {
    FirstException thrown;
    self->end(thrown);
    thrown.rethrow();
  };
  // Refused only by a closing queue, whose `on_closed` then ends the endpoint.
  retirements_.retire(queue_, {.qp = qp(),
                               .destroy_qp = [self](ibv_qp*) { self->destroy_qp(); },
                               .released = released,
                               .limit = retire_limit});
}

void EndpointState::destroy_qp() {
  if (qp() == nullptr) return;
  {
    const std::lock_guard lock(mutex_);
    begin_close();
  }
  ibv_qp* const doomed = qp_.exchange(nullptr);
  events_->remove_listener(doomed);  // First, since a new QP may take its address.
  destroy_qp_(doomed);
}

void EndpointState::end(FirstException& thrown) noexcept {
  thrown.contain([this] { destroy_qp(); });
  timers_.cancel(review_);
  wind_up(thrown);
  if (const auto on_closed = std::exchange(on_closed_, nullptr)) thrown.contain(on_closed);
  destroy_qp_ = nullptr;
  drop_callbacks();
}

}  // namespace cqrt::detail

// The whole of a queue's close, from top to bottom.

#include "runtime/queue/close.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/probes.h"

namespace cqrt::detail {
namespace {

constexpr Duration first_retry = std::chrono::milliseconds(1);
constexpr Duration slowest_retry = std::chrono::seconds(1);

}  // namespace

struct Closer::Disposal {
  SpentCq cq;                // The destroy thread's while an attempt is under way.
  QueuePointer unannounced;  // The housekeeping thread's. Null once `on_closed` is on its way.
  Duration retry_delay = first_retry;
  bool leaked = false;  // The housekeeping thread's copy of what `cq` said last.
};

/// 1. Any thread asks for the close, and the queue takes no new work.
void Closer::request(QueueState& queue) noexcept {
  if (!queue.lifecycle.request_close()) return;
  probe::close_start(queue.id());
  queue.home().services().watchdog.close_began();
  queue.notify_core();
}

/// 2. The core waits until every call that the queue accepted has released its hold. Then it polls
/// what is left in the CQ.
void Closer::poll_rest_if_sealed(const QueuePointer& queue) {
  if (queue->lifecycle.step() != CloseStep::holds || !queue->lifecycle.sealed()) return;
  queue->lifecycle.advance(CloseStep::last_polls);
  queue->poller->poll_rest([this, queue] { await_handlers(queue); });
}

/// 3. The core sends the waiters away, and sends a callback after the last batch. Until that has
/// run, handlers may still use the CQ or be destroying its QPs.
void Closer::await_handlers(const QueuePointer& queue) {
  queue->lifecycle.advance(CloseStep::handlers);
  if (WaitList* const waiters = queue->consumer.waiters()) waiters->end(ECANCELED);
  queue->run_in_order(
      [this, queue] { queue->home().mailbox().post([this, queue] { leave_core(queue); }); });
}

/// 4. The core gives up the token, acks the CQ's events and lets go of the queue.
void Closer::leave_core(const QueuePointer& queue) {
  queue->detach_timers();
  PollToken token = std::exchange(queue->poller, nullptr)->detach();
  auto disposal = std::make_shared<Disposal>(Disposal{queue->cq.withdraw(std::move(token)), queue});
  queue->lifecycle.advance(CloseStep::destroy);
  services_->housekeeping.mailbox().post(
      [this, disposal = std::move(disposal)] { try_destroy(disposal); });
}

/// 5. The housekeeping thread has a destroy thread call ibv_destroy_cq, which blocks for as long as
/// the host has not acked an event of the CQ. If it takes too long, the close goes on without it.
void Closer::try_destroy(const std::shared_ptr<Disposal>& disposal) {
  destroys_.submit({
      .run =
          [this, disposal, services = services_] {
            const int error = disposal->cq.destroy();
            const bool heard = services->housekeeping.mailbox().post(
                [this, disposal, error] { conclude(disposal, error); });
            if (!heard && disposal->cq.remains()) disposal->cq.abandon();
          },
      .on_overdue = [this, disposal] { announce(*disposal, ETIMEDOUT); },
  });
}

/// 6. The housekeeping thread learns the outcome. If QPs still use the CQ, the close goes on all
/// the same, and step 5 is repeated until they are gone, on a provider that can bear that.
void Closer::conclude(const std::shared_ptr<Disposal>& disposal, int error) {
  destroys_.keep_checking();
  disposal->leaked = error != 0 && !disposal->cq.remains();
  announce(*disposal, error);
  if (!disposal->cq.remains()) return;
  awaiting_retry_.insert(disposal);
  services_->housekeeping.timers().after(disposal->retry_delay, [this, disposal] {
    awaiting_retry_.erase(disposal);
    try_destroy(disposal);
  });
  disposal->retry_delay = std::min(disposal->retry_delay * 2, slowest_retry);
}

/// 7. The housekeeping thread sends the first outcome to the core, which puts the last callback
/// behind any that reports an error.
void Closer::announce(Disposal& disposal, int error) {
  const QueuePointer queue = std::move(disposal.unannounced);
  if (!queue) return;
  if (error != 0) {
    const char* cause = "";
    if (error == EBUSY) cause = "QPs still use its CQ: retire and destroy them before the close. ";
    if (error == ETIMEDOUT) cause = "an async event of its CQ was read and not acked: ack it. ";
    const std::string outlook = disposal.leaked
                                    ? "The CQ is leaked and its context stays open, because a "
                                      "second try is not known to be safe on this provider"
                                    : "cqrt destroys the CQ once it can";
    services_->log.write(
        LogLevel::warning,
        call_failed(queue->label(), "ibv_destroy_cq", error, cause + outlook).what());
  }
  queue->home().mailbox().post([this, queue, error] {
    queue->lifecycle.advance(CloseStep::on_closed);
    queue->run_in_order([this, queue, error] { finish(queue, error); });
  });
}

/// 8. The thread that runs the queue's callbacks calls `on_closed` and destroys them all. Last, the
/// housekeeping thread takes the queue out of the registry, which the Runtime's end waits for.
void Closer::finish(const QueuePointer& queue, int error) {
  try {
    queue->consumer.call_on_closed(error == 0 ? std::error_code() : errno_code(error));
  } catch (...) {
    services_->log.write(LogLevel::error,
                         queue->label() + ": on_closed threw: " + describe_current_exception());
  }
  queue->faults.drop_callback();
  queue->consumer.drop_callbacks();
  queue->home().note_closed();
  services_->watchdog.close_ended();
  probe::close_end(queue->id());
  queue->lifecycle.advance(CloseStep::done);
  services_->housekeeping.mailbox().post([this, queue] { registry_.remove(*queue); });
}

void Closer::stop() {
  for (const auto& disposal : std::exchange(awaiting_retry_, {})) try_destroy(disposal);
  destroys_.stop();
}

const char* Closer::awaited_by(const QueueState& queue) {
  switch (queue.lifecycle.step()) {
    case CloseStep::holds:
      return queue.lifecycle.held() ? "a pending retire, fence or post" : "its core to take a turn";
    case CloseStep::last_polls:
      return "the completions that are left to be handled";
    case CloseStep::handlers:
      return "its handler to return";
    case CloseStep::destroy:
      return "ibv_destroy_cq, or its core to take a turn";
    default:
      return "on_closed to return";
  }
}

}  // namespace cqrt::detail

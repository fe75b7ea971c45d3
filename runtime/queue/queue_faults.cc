// Where a queue's faults come from, and how each reaches the host.

#include "runtime/queue/queue_faults.h"

#include <bit>
#include <cerrno>

#include "runtime/base/errors.h"
#include "runtime/queue/queue_state.h"

namespace cqrt::detail {

void QueueState::on_fault_event(const DeviceEvent& event) {
  if (event.type == IBV_EVENT_CQ_ERR) {
    return fail(Fault::overrun,
                {errno_code(EOVERFLOW),
                 label() + ": its CQ of " + std::to_string(cq.capacity()) +
                     " entries overran, and completions are lost; close it, and give the next a "
                     "depth that covers every request that can be outstanding",
                 event});
  }
  const std::string source =
      event.qp != nullptr ? "QP " + std::to_string(event.qp_num) : "a work queue";
  report({errno_code(ECONNABORTED),
          label() + ": " + source + " failed (" + ibv_event_type_str(event.type) +
              "); release it and connect again",
          event});
  notify_core();  // Some providers make the QP's flushes only in a poll, and raise no event.
}

void QueueState::on_death(const DeviceEvents& device) {
  fail(Fault::device_dead, device.death(label()));
}

void QueueState::on_exception(const char* thrower, bool others_running) noexcept {
  const Error error = make_error(
      EINTR, label() + ": " + thrower + " threw: " + describe_current_exception() +
                 "; it is not called again for the same work, so catch what you can recover from");
  if (others_running) return report(error);
  faults.tell_host(error, home_->services().log);
}

void QueueState::on_unread_entries() noexcept {
  report(make_error(ECANCELED, label() +
                                   ": it is closing, and has dropped entries that `on_entries` "
                                   "would not read; read at least one in each call"));
}

void QueueState::fail(Fault fault, const Error& error) {
  if (faults.add(fault)) report(error);
  notify_core();
}

void QueueState::report(const Error& error) {
  home_->mailbox().post([self = shared_from_this(), error] {
    if (self->lifecycle.step() > CloseStep::destroy) return;
    self->run_in_order(
        [self, error] { self->faults.tell_host(error, self->home_->services().log); });
  });
}

bool QueueFaults::add(Fault fault) {
  const auto bit = static_cast<unsigned>(fault);
  // Polls that fail are no news after either of the other two, of which they are a symptom.
  const unsigned same_news = fault == Fault::polling ? ~0U : bit;
  return (bits_.fetch_or(bit) & same_news) == 0;
}

void QueueFaults::tell_host(const Error& error, const Log& log) noexcept {
  std::string unheard = error.what();
  if (on_error_) {
    try {
      on_error_(error);
      return;
    } catch (const Unheard&) {
      // Logged below.
    } catch (...) {
      unheard += " (and on_error threw: " + describe_current_exception() + ")";
    }
  }
  // A handler may throw on every batch, which must not hide a fault that comes only once.
  if (const int code = error.code().value(); code != EOVERFLOW && code != ENODEV) {
    if (!std::has_single_bit(++unheard_errors_)) return;
    if (unheard_errors_ > 2) {
      unheard += " (error " + std::to_string(unheard_errors_) + " of this queue)";
    }
  }
  log.write(LogLevel::error, unheard);
}

}  // namespace cqrt::detail

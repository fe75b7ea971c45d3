#include "runtime/device/device_events.h"

#include <fcntl.h>

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/device/verbs.h"

namespace cqrt::detail {
namespace {

constexpr unsigned events_per_look = 1024;
constexpr unsigned failed_reads_of_a_dead_device = 3;

DeviceEvent copy_of(const ibv_async_event& event) {
  DeviceEvent copy{.type = event.event_type};
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      copy.cq = event.element.cq;
      break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      copy.qp = event.element.qp;
      copy.qp_num = copy.qp->qp_num;
      copy.qp_context = copy.qp->qp_context;
      break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      copy.srq = event.element.srq;
      break;
    case IBV_EVENT_WQ_FATAL:
      copy.wq = event.element.wq;
      break;
    case IBV_EVENT_DEVICE_FATAL:
      break;
    default:
      copy.port = static_cast<unsigned>(event.element.port_num);
  }
  return copy;
}

bool is_qp_failure(ibv_event_type type) {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
         type == IBV_EVENT_QP_ACCESS_ERR;
}

/// The CQs whose queues must hear of an event that has not been acked yet.
std::vector<ibv_cq*> cqs_concerned(const DeviceEvent& event) {
  if (event.type == IBV_EVENT_CQ_ERR) return {event.cq};
  if (event.type == IBV_EVENT_WQ_FATAL) return {event.wq->cq};
  if (!is_qp_failure(event.type)) return {};
  if (event.qp->send_cq == event.qp->recv_cq) return {event.qp->send_cq};
  return {event.qp->send_cq, event.qp->recv_cq};
}

}  // namespace

DeviceEvents::DeviceEvents(ibv_context* context, std::string label,
                           std::shared_ptr<Services> services,
                           std::function<void(const DeviceEvent&)> on_event)
    : context_(context),
      label_(std::move(label)),
      services_(std::move(services)),
      has_on_event_(on_event != nullptr) {
  if (on_event) on_event_ = std::make_shared<const decltype(on_event)>(std::move(on_event));
}

void DeviceEvents::start_reading() {
  const std::lock_guard lock(reading_mutex_);
  const int fd = context_->async_fd;
  was_non_blocking_ = (fcntl(fd, F_GETFL) & O_NONBLOCK) != 0;
  if (const int error = set_non_blocking(fd, true); error != 0) {
    throw call_failed(label_, "making the async fd non-blocking", error);
  }
  if (const int error = services_->housekeeping.watch(fd, EPOLLIN, this); error != 0) {
    set_non_blocking(fd, was_non_blocking_);
    throw call_failed(label_, "epoll_ctl", error);
  }
  reading_ = true;
  handed_over_ = true;
}

void DeviceEvents::stop_reading() {
  if (!std::exchange(reading_, false)) return;
  services_->housekeeping.unwatch(context_->async_fd);
  set_non_blocking(context_->async_fd, was_non_blocking_);
  // The mail keeps this alive for any event that was already fetched.
  services_->housekeeping.mailbox().post([self = shared_from_this()] {});
}

void DeviceEvents::stop() {
  {
    const std::lock_guard lock(reading_mutex_);
    stop_reading();
  }
  services_->events.wait_until([this, due = sent_to_host()] { return heard_.load() >= due; });
  decltype(on_event_) dropped;  // After the lock: it may own the Device.
  const std::lock_guard lock(on_event_mutex_);
  dropped = std::move(on_event_);
}

void DeviceEvents::add_listener(ibv_cq* cq, const std::shared_ptr<CqListener>& listener) {
  const std::lock_guard lock(listeners_mutex_);
  listeners_.emplace(cq, listener);
  if (dead()) listener->on_death(*this);
}

void DeviceEvents::remove_listener(ibv_cq* cq) {
  const std::lock_guard lock(listeners_mutex_);
  listeners_.erase(cq);
}

std::shared_ptr<CqListener> DeviceEvents::find_listener(ibv_cq* cq) const {
  const std::lock_guard lock(listeners_mutex_);
  const auto found = listeners_.find(cq);
  return found == listeners_.end() ? nullptr : found->second.lock();
}

bool DeviceEvents::add_listener(const ibv_qp* qp, const std::shared_ptr<QpListener>& listener) {
  const std::lock_guard lock(listeners_mutex_);
  return qp_listeners_.emplace(qp, listener).second;
}

void DeviceEvents::remove_listener(const ibv_qp* qp) {
  const std::lock_guard lock(listeners_mutex_);
  qp_listeners_.erase(qp);
}

void DeviceEvents::add_listener(const ibv_srq* srq, const std::shared_ptr<SrqListener>& listener) {
  const std::lock_guard lock(listeners_mutex_);
  srq_listeners_.emplace(srq, listener);
}

void DeviceEvents::remove_listener(const ibv_srq* srq) {
  const std::lock_guard lock(listeners_mutex_);
  srq_listeners_.erase(srq);
}

void DeviceEvents::on_ready(std::uint32_t /*events*/) noexcept { read_pending(); }

void DeviceEvents::read_pending() {
  const std::lock_guard lock(reading_mutex_);
  for (unsigned count = 0; reading_ && count < events_per_look; ++count) {
    ibv_async_event event{};
    const int error = Verbs::of(context_).get_async_event(context_, event);
    if (error == EAGAIN || error == EINTR) return;
    if (error == 0) {
      failed_reads_ = 0;
      pass_on(copy_and_ack(event));
    } else if (++failed_reads_ == failed_reads_of_a_dead_device) {
      stop_reading();  // The fd would stay ready for ever.
      if (!fatal_passed_on_) pass_on({.event = {.type = IBV_EVENT_DEVICE_FATAL}});
    }
  }
}

void DeviceEvents::forward(const ibv_async_event& event) {
  services_->housekeeping.mailbox().post(
      [self = shared_from_this(), notice = copy_and_ack(event)] { self->pass_on(notice); });
}

void DeviceEvents::suspect_death() {
  services_->housekeeping.mailbox().post([self = shared_from_this()] { self->declare_dead(); });
}

DeviceEvents::Notice DeviceEvents::copy_and_ack(ibv_async_event event) {
  Notice notice{.event = copy_of(event)};
  for (ibv_cq* const cq : cqs_concerned(notice.event)) {
    if (auto listener = find_listener(cq)) notice.listeners.push_back(std::move(listener));
  }
  if (is_qp_failure(notice.event.type)) {
    const std::lock_guard lock(listeners_mutex_);
    const auto found = qp_listeners_.find(notice.event.qp);
    if (found != qp_listeners_.end()) notice.qp_listener = found->second;
  }
  if (notice.event.srq != nullptr) {
    const std::lock_guard lock(listeners_mutex_);
    const auto found = srq_listeners_.find(notice.event.srq);
    if (found != srq_listeners_.end()) notice.srq_listener = found->second;
  }
  if (notice.event.qp != nullptr) last_wqe.note(notice.event.qp, notice.event.type);
  ibv_ack_async_event(&event);
  return notice;
}

void DeviceEvents::pass_on(const Notice& notice) {
  const DeviceEvent& event = notice.event;
  // First, so that whoever hears of the event from a queue can wait for this call.
  if (has_on_event_) {
    sent_.fetch_add(1);
  } else if (event.port != 0) {
    services_->log.write(LogLevel::info, label_ + ", port " + std::to_string(event.port) + ": " +
                                             ibv_event_type_str(event.type));
  }
  if (event.type == IBV_EVENT_DEVICE_FATAL) {
    fatal_passed_on_ = true;
    declare_dead();
  }
  for (const auto& listener : notice.listeners) listener->on_fault_event(event);
  if (const auto listener = notice.qp_listener.lock()) listener->on_qp_failed();
  if (const auto listener = notice.srq_listener.lock()) listener->on_srq_event(event.type);
  if (!has_on_event_) return;
  services_->events.post(label_, [self = shared_from_this(), event] { self->tell_host(event); });
}

bool DeviceEvents::worth_awaiting(std::uint64_t count, bool even_if_stuck) const {
  const std::uint64_t heard = heard_.load();
  if (heard >= count) return false;
  return !services_->events.held_up() || (even_if_stuck && begun_.load() > heard);
}

void DeviceEvents::tell_host(const DeviceEvent& event) {
  begun_.fetch_add(1);
  const std::lock_guard lock(on_event_mutex_);
  try {
    if (const auto on_event = on_event_) (*on_event)(event);
  } catch (...) {
    services_->log.write(LogLevel::error,
                         label_ + ": on_event threw: " + describe_current_exception());
  }
  heard_.fetch_add(1);
}

void DeviceEvents::declare_dead() {
  std::vector<std::shared_ptr<CqListener>> listeners;
  {
    const std::lock_guard lock(listeners_mutex_);
    if (dead_.exchange(true)) return;
    for (const auto& entry : listeners_) listeners.push_back(entry.second.lock());
  }
  services_->log.write(LogLevel::error, death("runtime").what());
  for (const auto& listener : listeners) {
    if (listener) listener->on_death(*this);
  }
}

Error DeviceEvents::death(const std::string& object) const {
  return {errno_code(ENODEV),
          object + ": " + label_ +
              " has failed or been removed (see the kernel log); close its queues, drop the Device "
              "and open it again",
          DeviceEvent{.type = IBV_EVENT_DEVICE_FATAL}};
}

}  // namespace cqrt::detail

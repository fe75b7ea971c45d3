#include "sim/cm/manager.h"

#include <pthread.h>

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::sim {
namespace {

ibv_context* open_sim() {
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list);
  if (!list || *list == nullptr) throw detail::make_error(ENODEV, "ibv_get_device_list");
  ibv_context* const context = ibv_open_device(*list);
  if (context == nullptr) throw detail::make_error(errno, "ibv_open_device");
  return context;
}

}  // namespace

Manager::Manager() : context_(open_sim(), ibv_close_device), default_pd_(ibv_alloc_pd(context())) {
  if (default_pd_ == nullptr) throw detail::make_error(errno, "ibv_alloc_pd");
  // After libibverbs has added its handlers, so that a fork takes this mutex first.
  pthread_atfork([] { instance().mutex_.lock(); }, [] { instance().mutex_.unlock(); },
                 [] { instance().forget_after_fork(); });
}

Manager& Manager::instance() {
  static auto* const manager = new Manager;
  return *manager;
}

void Manager::forget_after_fork() {
  if (service_) service_->forget_thread();
  service_.reset();
  callers_.clear();
  for (const auto& [key, id] : ids_) id->forget_after_fork();
  new (&acked_) std::condition_variable;  // The parent's may count waiters that are not here.
  mutex_.unlock();
}

Service& Manager::service() {
  if (!service_) {
    service_ = std::make_unique<Service>("cqrt-sim-cm", [this](auto ready) {
      serve(ready);
      return false;
    });
  }
  return *service_;
}

EventChannel& Manager::create_channel() {
  const auto channel = std::make_shared<EventChannel>();
  return *(channels_[channel.get()] = channel);
}

std::shared_ptr<EventChannel> Manager::find_channel(rdma_event_channel* channel) const {
  const auto found = channels_.find(channel);
  return found != channels_.end() ? found->second : nullptr;
}

Id& Manager::create_id(std::shared_ptr<EventChannel> channel, void* context,
                       rdma_port_space space) {
  auto id = std::make_unique<Id>(*this, ++last_key_);
  id->context = context;
  id->ps = space;
  id->qp_type = IBV_QPT_RC;
  move_id(*id, std::move(channel));
  return *(ids_[last_key_] = std::move(id));
}

void Manager::move_id(Id& id, std::shared_ptr<EventChannel> channel) {
  const bool synchronous = channel == nullptr;
  if (synchronous) channel = find_channel(&create_channel());
  if (std::exchange(id.synchronous, synchronous)) destroy_channel(id.channel);
  id.use_channel(std::move(channel));
}

void Manager::destroy_id(Id& id, Lock& lock) {
  id.close();
  await_acks(id, lock);
  if (id.synchronous) destroy_channel(id.channel);
  ids_.erase(Service::Key{id.key});
}

Id* Manager::find_id(Service::Key key) const {
  const auto found = ids_.find(key);
  return found != ids_.end() ? found->second.get() : nullptr;
}

Event* Manager::take_event(EventChannel& channel) {
  std::unique_ptr<Event> event = channel.take();
  if (!event) return nullptr;
  Id& owner = event->owner;
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    if (!event->caller) return nullptr;
    service().unwatch(*event->caller);
    Id& id = create_id(owner.synchronous ? nullptr : owner.events, owner.context, owner.ps);
    id.take_call(std::move(*event->caller), event->handshake);
    event->id = &id;
  }
  ++owner.unacked_events;
  return event.release();
}

void Manager::ack_event(Event* event) {
  const std::unique_ptr<Event> acked(event);
  if (--event->owner.unacked_events == 0) acked_.notify_all();
}

void Manager::await_acks(const Id& id, Lock& lock) {
  acked_.wait(lock, [&id] { return id.unacked_events == 0; });
}

void Manager::serve(std::span<const Service::Key> ready) {
  const std::lock_guard lock(mutex_);
  for (const Service::Key key : ready) {
    Id* const id = find_id(key);
    if (id == nullptr) {
      read_request(key);
    } else if (id->is_listening()) {
      accept_callers(*id);
    } else {
      id->read_socket();
    }
  }
  for (const Service::Key key : service_->take_alarms()) {
    Id* const id = find_id(key);
    if (id == nullptr) continue;
    if (id->is_listening()) accept_callers(*id);
    id->take_alarm();
  }
}

void Manager::accept_callers(const Id& listener) {
  service_->accept_all(listener.socket(), listener.key, [&](Socket caller) {
    service_->watch(caller, ++last_key_);
    callers_.emplace(last_key_, Caller{std::move(caller), listener.key});
  });
}

void Manager::read_request(Service::Key key) {
  const auto found = callers_.find(key);
  if (found == callers_.end()) return;
  Caller& caller = found->second;
  Handshake request;
  Socket::Fds ignored;
  const Socket::Arrival arrival = caller.socket.receive(room_of(request), ignored);
  if (arrival == Socket::Arrival::nothing_yet) return;
  Id* const listener = find_id(caller.listener);
  if (arrival == Socket::Arrival::message && listener != nullptr && listener->is_listening()) {
    listener->take_request(std::move(caller.socket), request);
  }
  callers_.erase(found);
}

}  // namespace cqrt::sim

#pragma once

#include <rdma/rdma_cma.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

#include "sim/cm/events.h"
#include "sim/cm/id.h"
#include "sim/fabric/guarded.h"
#include "sim/fabric/service.h"

namespace cqrt::sim {

/// Does for a process's ids and channels what the kernel's connection manager would.
///
/// Thread: every call needs the mutex, which is taken before a device's.
/// Lifetime: it is never destroyed, since threads may use it while the process exits.
class Manager {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// Runs `call(manager, lock)` as `guarded` does. The first use opens sim0.
  template <typename Call>
  static int with(const Call& call) {
    return guarded([&call] {
      Manager& manager = instance();
      Lock lock(manager.mutex_);
      return call(manager, lock);
    });
  }

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* default_pd() const { return default_pd_; }
  /// The first use starts its thread.
  Service& service();

  EventChannel& create_channel();
  /// Null if it was destroyed. Its ids and its readers keep it alive.
  [[nodiscard]] std::shared_ptr<EventChannel> find_channel(rdma_event_channel* channel) const;
  void destroy_channel(rdma_event_channel* channel) { channels_.erase(channel); }

  Id& create_id(std::shared_ptr<EventChannel> channel, void* context, rdma_port_space space);
  /// Without a channel it becomes synchronous, and gets one of its own.
  void move_id(Id& id, std::shared_ptr<EventChannel> channel);
  void destroy_id(Id& id, Lock& lock);

  /// For a token of the channel. Null if its event is gone.
  Event* take_event(EventChannel& channel);
  void ack_event(Event* event);
  void await_acks(const Id& id, Lock& lock);

 private:
  /// A connection to a listener, whose request has not come yet.
  struct Caller {
    Socket socket;
    Service::Key listener;
  };

  Manager();
  static Manager& instance();
  void forget_after_fork();

  void serve(std::span<const Service::Key> ready);
  void accept_callers(const Id& listener);
  void read_request(Service::Key key);
  [[nodiscard]] Id* find_id(Service::Key key) const;

  std::unique_ptr<ibv_context, int (*)(ibv_context*)> context_;
  ibv_pd* default_pd_;
  std::mutex mutex_;
  std::condition_variable acked_;
  std::unordered_map<rdma_event_channel*, std::shared_ptr<EventChannel>> channels_;
  Service::Key last_key_ = 0;
  std::unordered_map<Service::Key, std::unique_ptr<Id>> ids_;
  std::unordered_map<Service::Key, Caller> callers_;
  std::unique_ptr<Service> service_;
};

}  // namespace cqrt::sim

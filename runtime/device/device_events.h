#pragma once

#include <cqrt/device.h>
#include <cqrt/error.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/base/reactor.h"
#include "runtime/base/services.h"
#include "runtime/device/last_wqe_records.h"

namespace cqrt::detail {

class DeviceEvents;

/// Hears of the faults that concern one CQ. Thread: any.
class CqListener {
 public:
  /// The CQ has overrun, or a QP or work queue that uses it has failed.
  virtual void on_fault_event(const DeviceEvent& event) = 0;
  virtual void on_death(const DeviceEvents& device) = 0;

 protected:
  ~CqListener() = default;
};

/// Hears that one QP has failed. Thread: the housekeeping thread's.
class QpListener {
 public:
  virtual void on_qp_failed() noexcept = 0;

 protected:
  ~QpListener() = default;
};

/// Hears of one SRQ's events. Thread: the housekeeping thread's.
class SrqListener {
 public:
  virtual void on_srq_event(ibv_event_type type) = 0;

 protected:
  ~SrqListener() = default;
};

/// A context's asynchronous events. Each is copied and acked before anyone is told, because an
/// event that is not acked blocks the destruction of what it names.
///
/// Thread: any, unless a member says otherwise. Lifetime: mails share it, so it outlives the
/// context, which it does not touch after `stop`.
class DeviceEvents final : public std::enable_shared_from_this<DeviceEvents>, private Watcher {
 public:
  DeviceEvents(ibv_context* context, std::string label, std::shared_ptr<Services> services,
               std::function<void(const DeviceEvent&)> on_event);

  /// Takes over the async fd. Throws Error.
  void start_reading();
  [[nodiscard]] bool handed_over() const { return handed_over_.load(); }
  /// Gives the fd back and drops `on_event`. Waits for a call of it on another thread, and for the
  /// calls that are due unless the event thread is held up.
  void stop();

  void add_listener(ibv_cq* cq, const std::shared_ptr<CqListener>& listener);
  void remove_listener(ibv_cq* cq);
  /// Null if the CQ is not one of this runtime's, or is being destroyed.
  [[nodiscard]] std::shared_ptr<CqListener> find_listener(ibv_cq* cq) const;

  /// False if the QP has one. An event finds its listener before the ack, while the QP must still
  /// exist, so it never reaches that of a later QP with the same address or number.
  bool add_listener(const ibv_qp* qp, const std::shared_ptr<QpListener>& listener);
  /// Call it before the QP is destroyed.
  void remove_listener(const ibv_qp* qp);
  void add_listener(const ibv_srq* srq, const std::shared_ptr<SrqListener>& listener);
  void remove_listener(const ibv_srq* srq);

  /// How many events have been sent on their way to `on_event`.
  [[nodiscard]] std::uint64_t sent_to_host() const { return sent_.load(); }
  /// Whether `on_event` has yet to return for one of the first `count`, and is not held up by a
  /// slow call. With `even_if_stuck`, only another device's call counts as that.
  [[nodiscard]] bool worth_awaiting(std::uint64_t count, bool even_if_stuck) const;

  /// On the housekeeping thread: handles the events that are waiting, if the fd is cqrt's.
  void read_pending();
  /// Copies and acks an event that the host read.
  void forward(const ibv_async_event& event);
  /// For a sign of death other than the event itself.
  void suspect_death();
  [[nodiscard]] bool dead() const { return dead_.load(); }
  [[nodiscard]] Error death(const std::string& object) const;

  LastWqeRecords last_wqe;

 private:
  struct Notice {
    DeviceEvent event;
    std::vector<std::shared_ptr<CqListener>> listeners{};
    std::weak_ptr<QpListener> qp_listener{};
    std::weak_ptr<SrqListener> srq_listener{};
  };

  void on_ready(std::uint32_t events) noexcept override;
  Notice copy_and_ack(ibv_async_event event);
  void pass_on(const Notice& notice);
  void tell_host(const DeviceEvent& event);
  void declare_dead();
  void stop_reading();

  ibv_context* const context_;
  const std::string label_;
  const std::shared_ptr<Services> services_;
  std::atomic<bool> handed_over_ = false;
  // Set under `listeners_mutex_`, so that no new listener misses it.
  std::atomic<bool> dead_ = false;

  mutable std::mutex listeners_mutex_;
  std::unordered_map<ibv_cq*, std::weak_ptr<CqListener>> listeners_;
  std::unordered_map<const ibv_qp*, std::weak_ptr<QpListener>> qp_listeners_;
  std::unordered_map<const ibv_srq*, std::weak_ptr<SrqListener>> srq_listeners_;

  std::mutex reading_mutex_;
  bool reading_ = false;
  bool was_non_blocking_ = false;
  unsigned failed_reads_ = 0;
  bool fatal_passed_on_ = false;  // The housekeeping thread's.

  const bool has_on_event_;
  std::recursive_mutex on_event_mutex_;  // `on_event` runs under it, and may drop the Device.
  std::shared_ptr<const std::function<void(const DeviceEvent&)>> on_event_;
  // seq_cst: whoever reads a count in `heard_` also sees what those calls of `on_event` wrote.
  std::atomic<std::uint64_t> sent_ = 0;
  std::atomic<std::uint64_t> begun_ = 0;
  std::atomic<std::uint64_t> heard_ = 0;
};

}  // namespace cqrt::detail

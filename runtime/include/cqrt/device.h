#pragma once

#include <cqrt/device_event.h>
#include <infiniband/verbs.h>

#include <functional>
#include <memory>
#include <string>
#include <system_error>

namespace cqrt {

namespace detail {
class DeviceState;
struct Access;
}  // namespace detail

struct DeviceOptions {
  /// Gets every asynchronous event, in order, on the runtime's event thread. The event is already
  /// acked, so the callback may destroy the QP that it names. Keep the callback short, because the
  /// later calls of every device wait for it, and so do this device's retirements.
  /// You can therefore free a QP's context in the callback of its retirement.
  std::function<void(const DeviceEvent&)> on_event{};
  /// Hands a borrowed context's async fd to cqrt. Otherwise the host reads it and calls
  /// Device::forward. cqrt always reads the events of a device that it opened.
  bool read_events = false;
  /// Makes each of the device's CQs in place of cqrt, say with mlx5dv_create_cq or efadv_create_cq,
  /// or returns null with errno set. cqrt has filled in the depth, the channel, the vector and the
  /// flags, to which you may add. It owns the CQ, and its `cq_context`. After a failure it may call
  /// again and ask for less. This runs inside the call that creates a queue. If you take out a
  /// flag that cqrt has set, `on_entries` reads copies.
  std::function<ibv_cq_ex*(ibv_context* context, ibv_cq_init_attr_ex& attributes)> create_cq{};
};

/// An ibv_context that queues can be created on.
///
/// Thread: any. Lifetime: a copyable handle that may outlive the Runtime. When the last copy is
/// gone and the last of its queues has closed, cqrt closes a context that it opened and lets go of
/// a borrowed one. So keep a copy for as long as your own PDs and QPs use the context.
/// Dropping the last copy waits for a call of `on_event` that is under way.
class Device {
 public:
  Device() = default;

  explicit operator bool() const noexcept { return state_ != nullptr; }
  [[nodiscard]] ibv_context* context() const noexcept;
  [[nodiscard]] const std::string& name() const noexcept;
  /// The port that the name given to Runtime::open chose. If it chose none, this is the first port
  /// that was active when the Device was made, or else 1.
  [[nodiscard]] unsigned port() const noexcept;

  /// Passes on an event that the host read from a borrowed context. Call it in place of
  /// ibv_ack_async_event: it copies the event and acks it before any callback hears of it. It does
  /// not block. If it returns an error, it has not acked the event, and you must.
  std::error_code forward(const ibv_async_event& event) const;

 private:
  friend struct detail::Access;
  explicit Device(std::shared_ptr<detail::DeviceState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::DeviceState> state_;
};

}  // namespace cqrt

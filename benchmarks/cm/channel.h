#pragma once

// Owners of rdma_cm's channels, ids and events.

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>
#include <string>

#include "benchmarks/cm/address.h"
#include "benchmarks/measure/clock.h"

namespace cqrt::bench {

struct DestroyId {
  void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
};
using OwnedId = std::unique_ptr<rdma_cm_id, DestroyId>;

/// A copy of an event that is already acked.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;
  OwnedId request{};  ///< The same id, if it is a new one that asks to connect.
  std::string data{};
};

/// Thread: one at a time. Lifetime: must outlive its ids.
class CmChannel {
 public:
  CmChannel();

  [[nodiscard]] int fd() const { return channel_->fd; }
  [[nodiscard]] OwnedId create_id() const;
  /// Empty if none comes by then.
  [[nodiscard]] std::optional<CmEvent> next(Time deadline) const;

 private:
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
};

/// Waits until one of the fds is readable, or the deadline. A negative fd is ignored.
void await_readable(Time deadline, int first, int second = -1);

/// An address of this host on `device`, or on the first RDMA device that has one if that is empty.
/// `device` may add a port, or be the network interface that has the address.
/// Throws std::invalid_argument if there is none.
Address address_of_device(const std::string& device, int family = AF_UNSPEC);

[[nodiscard]] std::string device_name(const rdma_cm_id& id);

}  // namespace cqrt::bench

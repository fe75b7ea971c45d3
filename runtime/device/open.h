#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cqrt::detail {

/// The names of the machine's RDMA devices. The software device is not among them.
std::vector<std::string> list_devices();

struct OpenedDevice {
  std::shared_ptr<ibv_context> context{};  ///< The last owner closes it.
  unsigned port = 1;                       ///< As Device::port gives it.
  std::string warning{};                   ///< Empty if that port is active.
};

/// A new context on the named device. "soft" makes a software device, a name may be any that
/// affinity::find_device takes, and no name takes the first RDMA device that opens and has an
/// active port, or else the first that opens. Throws Error, naming the devices that exist.
OpenedDevice open_device(const std::string& name);

/// Empty if no port is active.
std::optional<unsigned> first_active_port(ibv_context* context);

}  // namespace cqrt::detail

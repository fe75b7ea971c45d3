#pragma once

// The names that users give a device: "mlx5_0", "mlx5_0:1", or a network interface's.

#include <optional>
#include <string_view>
#include <vector>

#include "affinity/topology.h"

namespace cqrt::affinity {

struct DeviceName {
  std::string_view device{};  ///< Points into the text that was split.
  std::optional<unsigned> port{};
};

/// "mlx5_0:1" is a device and a port. Text that does not end in a colon and a number is all device.
DeviceName split_port(std::string_view name);

struct FoundDevice {
  const Adapter* adapter = nullptr;  ///< Null if the name fits none.
  std::optional<unsigned> port{};    ///< Empty if the name chooses none.
};

/// A device's own name comes before an interface's. Of several ports under one interface, it takes
/// one that is active, then one that a bond is using, then one of hardware, and then the first.
FoundDevice find_device(const std::vector<Adapter>& adapters, std::string_view name);

}  // namespace cqrt::affinity

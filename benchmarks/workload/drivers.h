#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

namespace cqrt::bench {

// Neither driver has a PCI function. Each gives this made-up vendor, whatever the link is named.
inline constexpr std::uint32_t rxe_vendor = 0xFFFFFF;
inline constexpr std::uint32_t siw_vendor = 0x626D74;

/// The name of the kernel driver that does this device's work in software; empty for an adapter.
inline std::string software_driver(const ibv_device_attr& device) {
  if (device.vendor_id == rxe_vendor) return "Soft-RoCE";
  return device.vendor_id == siw_vendor ? "Soft-iWARP" : "";
}

}  // namespace cqrt::bench

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace cqrt::soak {

/// The kinds of fault that an episode can meet.
enum class Fault : std::uint8_t {
  // On any device.
  throwing_handler,
  failed_qp,
  // On any software device.
  port_flap,
  overrun,
  // On a software device that no other episode uses.
  failed_poll,
  failed_arming,
  failed_call,
  hung_adapter,
  reused_qp_number,
  late_events,
  device_death,
  // The same, and only in a server's episode.
  refused_post,
};

inline constexpr auto fault_names = std::to_array<std::string_view>(
    {"throwing_handler", "failed_qp", "port_flap", "overrun", "failed_poll", "failed_arming",
     "failed_call", "hung_adapter", "reused_qp_number", "late_events", "device_death",
     "refused_post"});
static_assert(fault_names.size() == static_cast<std::size_t>(Fault::refused_post) + 1);

}  // namespace cqrt::soak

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
  failed_qp,  ///< By a modify, a bad address or key, or on `soft` a fatal event.
  // On any software device.
  port_flap,
  overrun,  ///< A CQ raises the event, or is shrunk so that its traffic overruns it.
  // On a software device that no other episode uses.
  failed_poll,
  failed_arming,  ///< Up to four in a row.
  failed_call,    ///< The next call of one kind, such as resizing a CQ or reading an event.
  hung_adapter,   ///< It may resume before the teardown.
  reused_qp_number,
  late_events,  ///< The host holds each async event for up to 8 ms before it forwards it.
  device_death,
  // The same, and only in a server's episode.
  refused_post,  ///< A post fails, or the device refuses an opcode part-way through a chain.
};

inline constexpr auto fault_names = std::to_array<std::string_view>(
    {"throwing_handler", "failed_qp", "port_flap", "overrun", "failed_poll", "failed_arming",
     "failed_call", "hung_adapter", "reused_qp_number", "late_events", "device_death",
     "refused_post"});
static_assert(fault_names.size() == static_cast<std::size_t>(Fault::refused_post) + 1);

}  // namespace cqrt::soak

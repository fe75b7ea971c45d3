#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cqrt::detail {

/// Users' text made safe for a log line or a terminal: control characters and bytes that are not
/// UTF-8 become \xNN.
std::string printable(std::string_view text);

/// The same, in single quotes.
std::string quote(std::string_view text);

/// "queue 'NAME'", or "queue #ID" for one without a name.
std::string queue_label(std::uint64_t id, std::string_view name);

}  // namespace cqrt::detail

#include "runtime/base/text.h"

#include <cstddef>

namespace cqrt::detail {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0 if there is none.
std::size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;

  const std::size_t length = lead < 0xe0 ? 2 : (lead < 0xf0 ? 3 : 4);
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xc0U) != 0x80) return 0;
    code = code << 6U | (byte & 0x3fU);
  }
  // Below 0xa0 are the C1 controls; below the other two bounds, overlong forms.
  const char32_t lowest = length == 2 ? 0xa0 : (length == 3 ? 0x800 : 0x10000);
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  const bool reorders_text =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= lowest && code <= 0x10ffff && !surrogate && !reorders_text ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  while (!text.empty()) {
    if (const std::size_t length = printable_prefix(text); length != 0) {
      result += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      const auto byte = static_cast<unsigned char>(text.front());
      result += {'\\', 'x', digits[byte >> 4U], digits[byte & 0xfU]};
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string quote(std::string_view text) { return '\'' + printable(text) + '\''; }

std::string queue_label(std::uint64_t id, std::string_view name) {
  return "queue " + (name.empty() ? "#" + std::to_string(id) : quote(name));
}

}  // namespace cqrt::detail

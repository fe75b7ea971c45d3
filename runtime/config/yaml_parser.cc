#include "runtime/config/yaml_parser.h"

#include <algorithm>
#include <array>
#include <new>

namespace cqrt::detail {

YamlParser::YamlParser(std::string_view text) : yaml_parser_t{}, unread_(text) {
  if (yaml_parser_initialize(this) == 0) throw std::bad_alloc();
  yaml_parser_set_input(this, read, this);
}

int YamlParser::read(void* self, unsigned char* buffer, std::size_t room, std::size_t* count) {
  std::string_view& rest = static_cast<YamlParser*>(self)->unread_;
  const std::string_view block = rest.substr(0, room / 4);
  rest.remove_prefix(block.size());
  unsigned char* end = buffer;
  for (const unsigned char byte : block) {
    if (byte == '\t' || byte == '\n' || (byte >= ' ' && byte <= '~')) {
      *end++ = byte;
    } else {  // This is U+10FF00 plus the byte, in UTF-8.
      for (const int part : {0xf4, 0x8f, 0xbc + byte / 64, 0x80 + byte % 64}) *end++ = part;
    }
  }
  *count = end - buffer;
  return 1;
}

std::string YamlParser::text_of(const yaml_event_t& scalar) {
  const unsigned char* value = scalar.data.scalar.value;
  std::string text;
  for (std::size_t at = 0; at < scalar.data.scalar.length; ++at) {
    const bool stands_in = value[at] == 0xf4 && value[at + 1] == 0x8f && value[at + 2] >= 0xbc;
    const int byte = stands_in ? value[at + 2] % 4 * 64 + value[at + 3] % 64 : value[at];
    if (!stands_in || byte != 0) text += static_cast<char>(byte);
    if (stands_in) at += 3;
  }
  return text;
}

bool YamlParser::says(std::string_view words) const {
  return std::ranges::any_of(std::array{context, problem}, [&](const char* part) {
    return part != nullptr && std::string_view(part).find(words) != std::string_view::npos;
  });
}

}  // namespace cqrt::detail

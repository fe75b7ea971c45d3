#include "runtime/config/yaml_text.h"

#include <iconv.h>

#include <algorithm>
#include <cstdint>

namespace cqrt::detail {
namespace {

/// libyaml can read UTF-16 itself, but the text has to be edited before it gets there.
std::string from_utf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8//IGNORE", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return bytes;  // Its NULs get it refused.
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  return text.substr(0, text.size() - room);
}

/// Text pasted from a web page has no-break spaces where YAML needs plain ones.
std::string with_plain_spaces(std::string_view line) {
  const std::size_t quote = line.find_first_of("\"'");
  std::string plain;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const bool separates =
        plain.empty() || plain.find_first_of(" :-", plain.size() - 1) != std::string::npos;
    const bool replace = separates && at < quote && line.substr(at).starts_with("\u00a0");
    plain += replace ? ' ' : line[at];
    if (replace) ++at;
  }
  return plain.find_first_not_of(" \t") == std::string::npos ? "" : plain;
}

}  // namespace

std::string to_plain_lines(std::string_view bytes) {
  const bool utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const std::string text = utf16 ? from_utf16(std::string(bytes)) : std::string(bytes);
  std::string_view rest = text;
  while (rest.starts_with("\ufeff")) rest.remove_prefix(3);
  std::string lines;
  while (!rest.empty()) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    lines += with_plain_spaces(line) + '\n';
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
  }
  return lines;
}

}  // namespace cqrt::detail

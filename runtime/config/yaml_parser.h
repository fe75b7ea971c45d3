#pragma once

#include <yaml.h>

#include <string>
#include <string_view>

#include "runtime/config/faults.h"

namespace cqrt::detail {

/// A libyaml parser that lets any byte through. On its own, libyaml refuses Latin-1 and control
/// characters even in a comment, and ends a line at NEL, LS and PS. So it is given a private-use
/// character for each byte that is not plain ASCII, and its marks count bytes.
class YamlParser : public yaml_parser_t {
 public:
  /// `text` must outlive the parser.
  explicit YamlParser(std::string_view text);
  YamlParser(const YamlParser&) = delete;
  YamlParser& operator=(const YamlParser&) = delete;
  ~YamlParser() { yaml_parser_delete(this); }

  /// A scalar's text as the file has it. A NUL in the input counts as a letter, and is left out.
  static std::string text_of(const yaml_event_t& scalar);

  /// Whether libyaml's account of its error has these words.
  [[nodiscard]] bool says(std::string_view words) const;

 private:
  static int read(void* self, unsigned char* buffer, std::size_t room, std::size_t* count);

  std::string_view unread_;
};

inline Position position_of(const yaml_mark_t& mark) {
  return {static_cast<unsigned>(mark.line + 1), static_cast<unsigned>(mark.column + 1)};
}

}  // namespace cqrt::detail

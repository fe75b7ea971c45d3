#pragma once

// Config files may have forms that libyaml refuses, such as a no-break space or a tab before a
// comment. These rewrite them, and every line keeps its number.

#include <string>

#include "runtime/config/faults.h"
#include "runtime/config/yaml_parser.h"

namespace cqrt::detail {

/// A file's bytes as UTF-8 with no byte-order mark. Every line ends with LF, a blank line is empty,
/// and plain spaces replace the no-break spaces that indent or separate.
std::string to_plain_lines(std::string_view bytes);

/// If `failed` has stopped at such a form, rewrites it and returns true, and the caller parses
/// again. A tab that indents is a fault, but reading goes on after it too.
bool mend_released_form(std::string& text, const YamlParser& failed, Faults& faults);

}  // namespace cqrt::detail

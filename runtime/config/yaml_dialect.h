#pragma once

#include <string>

#include "runtime/config/faults.h"
#include "runtime/config/yaml_parser.h"

namespace cqrt::detail {

/// Released config files may have forms that libyaml refuses, such as a tab before a comment. If
/// `failed` has stopped at one, this rewrites it and returns true, and the caller parses again.
/// Every line keeps its number. A tab that indents is a fault, but reading goes on after it too.
bool mend_released_form(std::string& text, const YamlParser& failed, Faults& faults);

}  // namespace cqrt::detail

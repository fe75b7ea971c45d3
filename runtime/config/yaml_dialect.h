#pragma once

#include <string>

#include "runtime/config/faults.h"

namespace cqrt::detail {

/// Rewrites the forms that cqrt accepts and libyaml does not, such as a tab before a comment. Every
/// line keeps its number. A tab that indents is a fault, but is replaced so that reading can go on.
/// The text must come from `to_plain_lines`.
void make_strict(std::string& text, Faults& faults);

}  // namespace cqrt::detail

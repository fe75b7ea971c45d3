#pragma once

#include <string>
#include <string_view>

namespace cqrt::detail {

/// A file's bytes as UTF-8 with no byte-order mark. Every line ends with LF, a blank line is empty,
/// and plain spaces replace the no-break spaces that indent or separate.
std::string to_plain_lines(std::string_view bytes);

}  // namespace cqrt::detail

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/config/faults.h"

namespace cqrt::detail {

/// A YAML value. It has no cycles and a bounded size, so walking it always ends.
struct YamlNode {
  enum class Kind { empty, scalar, list, map };

  Kind kind = Kind::empty;
  Position position{};
  std::string text{};
  /// A list's items, or a map's keys and values in turn, with repeated keys kept.
  std::vector<std::shared_ptr<const YamlNode>> children{};
  std::size_t values = 1;  ///< In all, with aliases expanded.
  std::size_t levels = 0;  ///< Of lists and maps, likewise.
};

/// The text's one document. Null, with a fault added, if it cannot be parsed.
std::shared_ptr<const YamlNode> parse_yaml(std::string_view bytes, Faults& faults);

}  // namespace cqrt::detail

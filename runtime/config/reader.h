#pragma once

#include <cqrt/config.h>

#include <string>
#include <string_view>

#include "affinity/topology.h"

namespace cqrt::detail {

/// YAML text, and what messages call it.
struct ConfigText {
  std::string name;
  std::string yaml;
};

/// Reads no more than it takes to see that a file is too large. Throws Error.
ConfigText read_config_file(const std::string& path);

/// Throws an Error that lists every fault. With a `machine`, that includes what it does not offer.
/// `N` in a CPU list is the last CPU of `machine`, or of this machine if that is null.
Config read_config(const ConfigText& text, std::string_view section,
                   const affinity::Topology* machine);

}  // namespace cqrt::detail

#pragma once

#include <string>

namespace cqrt::detail {

/// Whether this process has a copy of a socket that listens at `path`, made by a process that has
/// ended. After daemon() such a copy keeps the socket bound, though no thread serves it. The parent
/// may be on its way out, so this gives it a second to end.
bool inherited_from_the_dead(const std::string& path);

}  // namespace cqrt::detail

#pragma once

#include <string>

namespace cqrt::affinity {

/// Why hwloc refused that file, and the cure, since hwloc itself says only EINVAL. The words follow
/// the file's name in a sentence, and may quote `path` as it is.
std::string explain_unreadable_xml(const std::string& path);

}  // namespace cqrt::affinity

#pragma once

#include <cerrno>
#include <string>
#include <system_error>

namespace example {

/// For calls that fail with -1 and errno.
inline int checked(int result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

/// For calls that fail with null and errno.
template <typename Object>
Object* checked(Object* result, const std::string& what) {
  if (result == nullptr) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

}  // namespace example

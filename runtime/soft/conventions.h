#pragma once

// The three ways in which rdma-core's calls fail. Each takes 0 or an errno value, and sets errno.

#include <cerrno>

namespace cqrt::soft {

inline int as_errno_value(int error) {
  if (error != 0) errno = error;
  return error;
}

inline int as_minus_one(int error) { return as_errno_value(error) == 0 ? 0 : -1; }

/// `made` is a reference, so that the call which gives `error` may set it.
template <typename T>
T* as_pointer(int error, T* const& made) {
  return as_errno_value(error) == 0 ? made : nullptr;
}

}  // namespace cqrt::soft

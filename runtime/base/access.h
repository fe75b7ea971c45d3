#pragma once

#include <utility>

namespace cqrt::detail {

/// The one friend of the public handles, so that their headers name no internals.
struct Access {
  template <typename Handle, typename... Arguments>
  static Handle make(Arguments&&... arguments) {
    return Handle(std::forward<Arguments>(arguments)...);
  }

  template <typename Handle>
  static const auto& state(const Handle& handle) {
    return handle.state_;
  }
};

}  // namespace cqrt::detail

#pragma once

#include <coroutine>
#include <exception>

namespace cqrt::test {

/// The simplest coroutine type: it starts at once and frees itself at its end. cqrt's awaitables
/// work with any other as well.
struct Detached {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on an
  // object.
  struct Promise {
    Detached get_return_object() noexcept { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { std::terminate(); }
  };
  // NOLINTEND(readability-convert-member-functions-to-static)
  using promise_type = Promise;
};

}  // namespace cqrt::test

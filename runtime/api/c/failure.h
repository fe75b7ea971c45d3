#pragma once

// How a failure reaches C: as a negative errno value, and a text that the thread keeps.

#include <initializer_list>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

namespace cqrt::detail::c {

/// Keeps the pieces as this thread's last error, and returns `-value`. Once the thread's buffer is
/// large enough it allocates nothing, since a wait that times out comes through here.
int fail(int value, std::initializer_list<std::string_view> pieces) noexcept;

/// The same for the exception that is being handled.
int fail_with_exception(const char* call) noexcept;

/// Zero, or a failure for a code that the C++ API returns without a text. `if_invalid` explains
/// EINVAL.
int result_of(const char* call, std::error_code error, const char* if_invalid) noexcept;

/// Returns the int or the std::error_code that `body` returns, or a failure if it throws.
template <typename Body>
int guarded(const char* call, const Body& body,
            const char* if_invalid = "an argument is not valid") noexcept {
  try {
    if constexpr (std::is_same_v<decltype(body()), std::error_code>) {
      return result_of(call, body(), if_invalid);
    } else {
      return body();
    }
  } catch (...) {
    return fail_with_exception(call);
  }
}

/// Throws EINVAL. `guarded` puts the call's name in front.
[[noreturn]] void refuse(const std::string& text);
[[noreturn]] void refuse_null(const char* name);

/// Returns `pointer`, or throws EINVAL if it is null.
template <typename Pointer>
Pointer required(Pointer pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return pointer;
}

}  // namespace cqrt::detail::c

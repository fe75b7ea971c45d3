#pragma once

// Lets a callback that cannot be copied travel in a std::function. Nothing here is for hosts.

#include <concepts>
#include <exception>
#include <functional>
#include <type_traits>
#include <utility>

namespace cqrt::detail {

template <typename Callable>
inline constexpr bool is_std_function = false;
template <typename Signature>
inline constexpr bool is_std_function<std::function<Signature>> = true;

/// An rvalue that may be impossible to copy. Its type does not tell: a lambda that holds a vector
/// of move-only values claims to be copyable.
template <typename Callable>
concept MaybeMoveOnly =
    std::is_class_v<Callable> && !std::is_const_v<Callable> && std::invocable<Callable&> &&
    !std::is_trivially_copy_constructible_v<Callable> && !is_std_function<Callable>;

template <typename Callable>
class NeverCopied {
 public:
  explicit NeverCopied(Callable&& callable) : callable_(std::move(callable)) {}
  NeverCopied(NeverCopied&&) = default;  // NOLINT(*-noexcept-move-*): as the callable's is.
  /// std::function needs this to exist, but cqrt only ever moves a callback.
  NeverCopied(const NeverCopied& /*other*/) : callable_(refuse()) {}

  void operator()() { static_cast<void>(callable_()); }

 private:
  [[noreturn]] static Callable refuse() noexcept { std::terminate(); }

  Callable callable_;
};

template <MaybeMoveOnly Callable>
std::function<void()> as_function(Callable&& callable) {
  return NeverCopied<Callable>(std::forward<Callable>(callable));
}

}  // namespace cqrt::detail

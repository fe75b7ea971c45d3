#pragma once

#include <concepts>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

namespace cqrt {

/// Calls `function`. In a callback that runs in a pool, the pool's idle workers help meanwhile, so
/// that `tbb::parallel_for`, `parallel_reduce` and `task_group` inside `function` spread over the
/// pool's pinned CPUs, and over no other thread. A helper leaves when a queue needs it. Anywhere
/// else, this only calls `function`. Helpers cannot tell whose tasks they take, so the algorithms
/// of the pool's other handlers may spread meanwhile too.
///
/// Thread: any. Calls may be nested, and what `function` throws reaches the caller.
/// Lifetime: `function` must wait for the tasks that it starts; nothing refers to it afterwards.
void parallel(const std::function<void()>& function);

/// The same for any function, without copying it. Returns its result.
template <std::invocable Function>
auto parallel(Function&& function) {
  using Result = std::remove_cvref_t<std::invoke_result_t<Function>>;
  if constexpr (std::is_void_v<Result>) {
    const std::function<void()> call = [&] { std::forward<Function>(function)(); };
    parallel(call);
  } else {
    std::optional<Result> result;
    const std::function<void()> call = [&] { result.emplace(std::forward<Function>(function)()); };
    parallel(call);
    return *std::move(result);  // NOLINT(bugprone-unchecked-optional-access): the call has set it.
  }
}

}  // namespace cqrt

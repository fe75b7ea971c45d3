#pragma once

// A coroutine type, for hosts that have none of their own. <cqrt/coroutine.h> works with any.

#include <cqrt/queue.h>

#include <atomic>
#include <coroutine>
#include <exception>
#include <optional>
#include <system_error>
#include <utility>

namespace cqrt {

namespace detail {

template <typename T>
struct TaskResult {
  template <typename Value = T>
  void return_value(Value&& returned) {
    value.emplace(std::forward<Value>(returned));
  }
  T take() { return std::move(*value); }  // NOLINT(bugprone-unchecked-optional-access): it ended.

  std::optional<T> value;
};

template <>
struct TaskResult<void> {
  void return_void() const noexcept {}
  void take() const noexcept {}
};

/// Call it in a catch block.
void report_spawned_exception() noexcept;

}  // namespace detail

/// The result of a coroutine that starts when it is awaited or spawned. Awaiting it yields what the
/// coroutine returns, or throws what it throws. Each call allocates one coroutine frame.
///
/// Thread: it runs on the thread that awaits it, and then on whichever resumes it. Lifetime: await
/// it at most once. You may destroy it before it starts or after it ends, but not in between.
template <typename T = void>
class [[nodiscard]] Task {
 public:
  class Promise;
  using promise_type = Promise;

  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Task& operator=(Task&& other) noexcept {
    Task taken(std::move(other));
    std::swap(coroutine_, taken.coroutine_);
    return *this;
  }
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

  auto operator co_await() const noexcept { return Awaiter{coroutine_}; }

 private:
  using Handle = std::coroutine_handle<Promise>;

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on an
  // object.
  struct Awaiter {
    [[nodiscard]] bool await_ready() const noexcept { return false; }
    // A task that ends at once returns here. Were it to resume the caller instead, a loop of such
    // tasks would fill the stack in builds that make no tail calls.
    [[nodiscard]] bool await_suspend(std::coroutine_handle<> caller) const {
      Promise& promise = task.promise();
      promise.caller_ = caller;
      task.resume();
      return !promise.is_second_to_arrive();
    }
    T await_resume() const {  // NOLINT(modernize-use-nodiscard): the caller may not care.
      if (task.promise().exception_) std::rethrow_exception(task.promise().exception_);
      return task.promise().take();
    }

    Handle task;
  };

  struct End {
    [[nodiscard]] bool await_ready() const noexcept { return false; }
    [[nodiscard]] std::coroutine_handle<> await_suspend(Handle task) const noexcept {
      if (task.promise().is_second_to_arrive()) return task.promise().caller_;
      return std::noop_coroutine();
    }
    void await_resume() const noexcept {}
  };

 public:
  class Promise : public detail::TaskResult<T> {
   public:
    Task get_return_object() noexcept { return Task(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() noexcept { return {}; }
    End final_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { exception_ = std::current_exception(); }

   private:
    friend Task;

    /// Of the task's end and the caller's suspension, the second goes on with the caller. Each
    /// exchange pairs with the other.
    bool is_second_to_arrive() noexcept {
      return arrived_.exchange(true, std::memory_order_acq_rel);
    }

    std::coroutine_handle<> caller_;
    std::exception_ptr exception_;
    std::atomic<bool> arrived_ = false;
  };
  // NOLINTEND(readability-convert-member-functions-to-static)

 private:
  explicit Task(Handle coroutine) : coroutine_(coroutine) {}

  Handle coroutine_;
};

namespace detail {

struct Spawned {
  // NOLINTBEGIN(readability-convert-member-functions-to-static): as above.
  struct Promise {
    Spawned get_return_object() noexcept { return {}; }
    std::suspend_never initial_suspend() noexcept { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() noexcept {}
    void unhandled_exception() noexcept { report_spawned_exception(); }
  };
  // NOLINTEND(readability-convert-member-functions-to-static)
  using promise_type = Promise;
};

template <typename T>
Spawned run_spawned(Task<T> task) {
  co_await task;
}

}  // namespace detail

/// Starts `task` on the calling thread, and returns when it first suspends. It frees itself at its
/// end. What it throws goes to the `on_error` of the queue whose operation, message or posted
/// function resumed it. If there is no such queue, cqrt writes it to standard error.
template <typename T>
void spawn(Task<T> task) {
  detail::run_spawned(std::move(task));
}

/// Starts `task` where the queue's handler runs. It fails as QueueRef::post does, and the task then
/// never starts.
template <typename T>
std::error_code spawn(const QueueRef& queue, Task<T> task) {
  return queue.post([task = std::move(task)]() mutable { spawn(std::move(task)); });
}

}  // namespace cqrt

#pragma once

#include <cqrt/move_only.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

namespace cqrt {

namespace detail {
class CoreState;
class Job;
struct Access;
}  // namespace detail

/// Owns a timer or a watch. The destructor cancels it, and so does assigning to it.
///
/// Thread: use it from one thread at a time, even from inside its own callback.
/// Lifetime: may outlive the Runtime.
class Subscription {
 public:
  Subscription() = default;
  Subscription(Subscription&&) noexcept = default;
  Subscription& operator=(Subscription&& other) noexcept;
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription() { cancel(); }

  /// After this returns, the callback does not start again, and you may close a watched fd. If the
  /// callback is running, this waits for it, unless you call from one of cqrt's threads.
  void cancel() noexcept;
  /// Gives up ownership. The timer or watch goes on until it is done or the Runtime ends.
  void detach() noexcept { job_.reset(); }

 private:
  friend struct detail::Access;
  explicit Subscription(std::shared_ptr<detail::Job> job) : job_(std::move(job)) {}

  std::shared_ptr<detail::Job> job_;
};

/// One of the runtime's polling loops. One round of the loop is a turn. The core's callbacks run on
/// its thread, never at the same time as each other or as a `Dispatch::core` handler. They must not
/// block. If one throws, cqrt logs the exception.
///
/// Thread: any. Lifetime: a copyable handle that may outlive the Runtime; calls then fail with
/// ECANCELED. What a callback captures must live until it has run or is cancelled.
class Core {
 public:
  [[nodiscard]] unsigned index() const noexcept;                ///< Its place in Runtime::cores().
  [[nodiscard]] std::optional<unsigned> cpu() const noexcept;   ///< Empty if the host drives it.
  [[nodiscard]] std::optional<unsigned> numa() const noexcept;  ///< Empty if the host drives it.
  [[nodiscard]] const std::string& group() const noexcept;
  [[nodiscard]] std::span<const unsigned> workers() const noexcept;  ///< The CPUs of its workers.
  [[nodiscard]] bool host_driven() const noexcept;
  /// True once the core takes no more turns, because the Runtime has stopped it or this process is
  /// a child of fork(). `poll` then returns at once.
  [[nodiscard]] bool ended() const noexcept;

  /// Runs `function` once on the core, in the order posted. If this returns an error, it never
  /// runs. Here and in the two timers, the function may capture move-only values.
  std::error_code post(std::function<void()> function) const;
  template <detail::MaybeMoveOnly Callback>
  std::error_code post(Callback&& function) const {
    return post(detail::as_function(std::forward<Callback>(function)));
  }

  /// Runs `function` once, no sooner than `delay` from now. This call, `every` and `watch` throw
  /// Error on failure.
  [[nodiscard]] Subscription after(std::chrono::nanoseconds delay,
                                   std::function<void()> function) const;
  template <detail::MaybeMoveOnly Callback>
  [[nodiscard]] Subscription after(std::chrono::nanoseconds delay, Callback&& function) const {
    return after(delay, detail::as_function(std::forward<Callback>(function)));
  }
  /// Runs `function` every `period`. Periods that were missed are skipped.
  [[nodiscard]] Subscription every(std::chrono::nanoseconds period,
                                   std::function<void()> function) const;
  template <detail::MaybeMoveOnly Callback>
  [[nodiscard]] Subscription every(std::chrono::nanoseconds period, Callback&& function) const {
    return every(period, detail::as_function(std::forward<Callback>(function)));
  }
  /// Calls `function` for as long as `fd` is ready. `events` are epoll's, such as EPOLLIN. An fd
  /// can have only one watch on each core, and must stay open until that watch is cancelled.
  [[nodiscard]] Subscription watch(int fd, std::uint32_t events,
                                   std::function<void(std::uint32_t events)> function) const;

  /// Returns an fd that is readable whenever `poll` has work to do. Watch it level-triggered, and
  /// never read or close it. Throws Error unless the host drives this core. Polling an empty queue
  /// during its spin window counts as work, unless the config's top-level `wait` is `event`.
  [[nodiscard]] int fd() const;
  /// Runs one turn of a core that the host drives, and returns how many completions it took, which
  /// is at most `budget`. With a `timeout`, it first sleeps until there is work, that much time has
  /// passed or a signal has come; use this if you have no event loop of your own. Any thread may
  /// call it. It does nothing while another call is taking a turn, or if the core has its own
  /// thread.
  unsigned poll(unsigned budget = 256, std::chrono::nanoseconds timeout = {}) const noexcept;

 private:
  friend struct detail::Access;
  explicit Core(std::shared_ptr<detail::CoreState> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::CoreState> state_;
};

/// Returns the index of the core that the calling thread is working for. There is one on a core's
/// own thread, and in a callback that a worker runs for one of the core's queues, or for a movable
/// queue that the core has borrowed. Anywhere else the result is empty. Several workers may get the
/// same index at once.
[[nodiscard]] std::optional<unsigned> this_core() noexcept;

}  // namespace cqrt

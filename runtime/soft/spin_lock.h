#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <ctime>

namespace cqrt::soft {

inline constexpr std::size_t cache_line = 64;

/// Waits for another thread's short step. That thread may have been preempted, so this soon yields,
/// and then sleeps, since a yield does nothing for a thread of lower priority.
template <typename Condition>
[[gnu::noinline]] void spin_until(Condition done) {
  constexpr unsigned spins = 256;
  constexpr unsigned yields = 32;
  constexpr timespec nap{.tv_sec = 0, .tv_nsec = 50'000};
  for (unsigned attempt = 0; !done(); ++attempt) {
    if (attempt >= spins + yields) {
      syscall(SYS_nanosleep, &nap, nullptr);  // A thread cannot be cancelled in this form.
    } else if (attempt >= spins) {
      sched_yield();
    }
  }
}

/// The data path's lock: one atomic operation for each use, where a mutex takes two.
class SpinLock {
 public:
  void lock() noexcept {
    if (try_lock()) return;
    spin_until([this] { return !held_.load(std::memory_order_relaxed) && try_lock(); });
  }
  // The acquire pairs with the release in unlock().
  bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace cqrt::soft

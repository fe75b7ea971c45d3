#pragma once

#include <pthread.h>

#include <atomic>

#include "runtime/soft/spin_lock.h"

namespace cqrt::soft {

/// Stands for the lock that mlx5 holds from ibv_start_poll to ibv_end_poll. A single-threaded CQ
/// has it too, so that a program which breaks that CQ's rules is told, and damages nothing.
///
/// Thread: any. It is taken before every other lock of the device.
class CqLock {
 public:
  void lock() {
    lock_.lock();
    holder_.store(pthread_self(), std::memory_order_relaxed);
  }
  void unlock() {
    holder_.store({}, std::memory_order_relaxed);
    lock_.unlock();
  }
  [[nodiscard]] bool held_by_caller() const {
    return pthread_equal(holder_.load(std::memory_order_relaxed), pthread_self()) != 0;
  }

 private:
  SpinLock lock_;
  // Relaxed: a thread can find only its own store equal to itself.
  std::atomic<pthread_t> holder_{};
};

}  // namespace cqrt::soft

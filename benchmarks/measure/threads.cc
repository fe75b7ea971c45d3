#include "benchmarks/measure/threads.h"

#include <sched.h>

#include <cerrno>
#include <csignal>
#include <exception>
#include <system_error>
#include <utility>

#include "benchmarks/measure/allocations.h"

namespace cqrt::bench {
namespace {

constexpr std::size_t sets_per_mask = 8;  // The kernel's limit of 8,192 CPUs.
constexpr std::size_t mask_bytes = sets_per_mask * sizeof(cpu_set_t);
constexpr std::size_t stack_bytes = std::size_t{256} * 1024;
constexpr int interrupt_signal = SIGURG;  // Ignored by default, so a handler changes nothing else.

void let_signal_interrupt_calls() {
  struct sigaction action {};
  action.sa_handler = [](int) {};
  sigaction(interrupt_signal, &action, nullptr);
}

}  // namespace

void pin_this_thread(unsigned cpu) {
  std::vector<cpu_set_t> mask(sets_per_mask);
  CPU_SET_S(cpu, mask_bytes, mask.data());
  if (sched_setaffinity(0, mask_bytes, mask.data()) != 0) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(),
                            "pinning a thread to CPU " + std::to_string(cpu));
  }
}

ScopedPin::ScopedPin(unsigned cpu) : before_(sets_per_mask) {
  if (sched_getaffinity(0, mask_bytes, before_.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "sched_getaffinity");
  }
  pin_this_thread(cpu);
}

ScopedPin::~ScopedPin() { sched_setaffinity(0, mask_bytes, before_.data()); }

void ThreadGroup::start(unsigned cpu, std::function<void()> body) {
  Thread& thread = threads_.emplace_back(Thread{this, cpu, std::move(body)});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack_bytes);
  const int error = pthread_create(&thread.handle, &attributes, run, &thread);
  pthread_attr_destroy(&attributes);
  if (error != 0) {
    threads_.pop_back();
    throw std::system_error(error, std::generic_category(),
                            "starting thread " + std::to_string(threads_.size() + 1) +
                                " (see ulimit -u and the cgroup's pids.max)");
  }
}

void ThreadGroup::wait_until_running() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return started_ == threads_.size() || !failure_.empty(); });
}

void* ThreadGroup::run(void* argument) {
  const Thread& thread = *static_cast<Thread*>(argument);
  ThreadGroup& group = *thread.group;
  try {
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, interrupt_signal);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
    pin_this_thread(thread.cpu);
    AllocationMeter::include_this_thread();
    {
      const std::lock_guard lock(group.mutex_);
      ++group.started_;
    }
    group.changed_.notify_one();
    thread.body();
  } catch (const std::exception& error) {
    const std::lock_guard lock(group.mutex_);
    if (group.failure_.empty()) group.failure_ = error.what();
    group.changed_.notify_one();
  }
  return nullptr;
}

void ThreadGroup::stop() {
  if (threads_.empty()) return;
  stopping_ = true;
  let_signal_interrupt_calls();
  for (const Thread& thread : threads_) pthread_kill(thread.handle, interrupt_signal);
  for (const Thread& thread : threads_) pthread_join(thread.handle, nullptr);
  threads_.clear();
}

}  // namespace cqrt::bench

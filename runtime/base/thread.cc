#include "runtime/base/thread.h"

#include <pthread.h>

#include <atomic>
#include <exception>
#include <future>
#include <system_error>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::detail {

SignalsBlocked::SignalsBlocked() {
  sigset_t blocked;
  sigfillset(&blocked);
  // A fault raised while blocked kills the process without the host's crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_SETMASK, &blocked, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

ThreadRole& this_thread_role() {
  thread_local constinit ThreadRole role;
  return role;
}

std::uint64_t this_thread_serial() {
  static constinit std::atomic<std::uint64_t> threads = 0;
  thread_local constinit std::uint64_t serial = 0;
  // Relaxed: the count orders nothing.
  if (serial == 0) serial = threads.fetch_add(1, std::memory_order_relaxed) + 1;
  return serial;
}

void take_role(const std::string& name, ThreadRole role) {
  this_thread_role() = role;
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
}

Error thread_refused(const std::string& name, const std::system_error& cause) {
  return call_failed("thread " + name, "pthread_create", cause.code().value(),
                     "raise the thread limit (ulimit -u, or TasksMax= in a systemd unit), or "
                     "configure fewer cores and workers");
}

std::thread start_thread(const std::string& name, ThreadRole role, std::function<void()> prepare,
                         std::function<void()> body) {
  std::exception_ptr failure;
  std::promise<void> promise;
  const std::future<void> done = promise.get_future();
  auto run = [&, role, prepared = std::move(promise), prepare = std::move(prepare),
              body = std::move(body)]() mutable {
    try {
      take_role(name, role);
      prepare();
    } catch (...) {
      failure = std::current_exception();
    }
    const bool failed = failure != nullptr;
    prepared.set_value();  // What is captured by reference ends here.
    if (!failed) body();
  };
  std::thread thread;
  try {
    const SignalsBlocked blocked;
    thread = std::thread(std::move(run));
  } catch (const std::system_error& error) {
    throw thread_refused(name, error);
  }
  done.wait();
  if (failure) {
    thread.join();
    std::rethrow_exception(failure);
  }
  return thread;
}

}  // namespace cqrt::detail

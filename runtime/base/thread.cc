#include "runtime/base/thread.h"

#include <pthread.h>

#include <csignal>
#include <exception>
#include <future>
#include <system_error>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::detail {
namespace {

/// A new thread inherits its creator's signal mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // A fault raised while blocked kills the process without the host's crash handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
      sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

ThreadRole& this_thread_role() {
  thread_local constinit ThreadRole role;
  return role;
}

std::thread start_thread(const std::string& name, ThreadRole role, std::function<void()> prepare,
                         std::function<void()> body) {
  std::exception_ptr failure;
  std::promise<void> promise;
  const std::future<void> done = promise.get_future();
  auto run = [&, role, prepared = std::move(promise), prepare = std::move(prepare),
              body = std::move(body)]() mutable {
    this_thread_role() = role;
    try {
      pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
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
    throw call_failed("thread " + name, "pthread_create", error.code().value(),
                      "raise the thread limit (ulimit -u, or TasksMax= in a systemd unit), or "
                      "configure fewer cores and workers");
  }
  done.wait();
  if (failure) {
    thread.join();
    std::rethrow_exception(failure);
  }
  return thread;
}

}  // namespace cqrt::detail

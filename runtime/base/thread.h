#pragma once

#include <cqrt/error.h>

#include <csignal>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>

namespace cqrt::detail {

enum class Role { host, core, worker, housekeeper };

/// What the calling thread is doing for cqrt. Blocking calls ask, so as not to wait for themselves.
struct ThreadRole {
  Role role = Role::host;
  const void* runtime = nullptr;
  std::optional<unsigned> core{};
};

ThreadRole& this_thread_role();

/// A number that no other thread ever has, unlike a thread's id and addresses. It is never zero.
std::uint64_t this_thread_serial();

/// While it lives, threads that the caller starts have every signal blocked.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

/// Gives the calling thread its role, and its name, which is cut to the kernel's 15 bytes.
void take_role(const std::string& name, ThreadRole role);

/// The error for a thread that could not be started.
Error thread_refused(const std::string& name, const std::system_error& cause);

/// Starts a thread that has every signal blocked from its first instruction, so the host's handlers
/// never run on it. Returns when `prepare` has run there.
/// If that throws, `body` does not run and the exception reaches the caller. Throws Error.
std::thread start_thread(const std::string& name, ThreadRole role, std::function<void()> prepare,
                         std::function<void()> body);

}  // namespace cqrt::detail

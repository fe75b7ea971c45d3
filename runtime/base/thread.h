#pragma once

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

/// Starts a thread that has every signal blocked from its first instruction, so the host's handlers
/// never run on it. `name` is cut to the kernel's 15 bytes. Returns when `prepare` has run there.
/// If that throws, `body` does not run and the exception reaches the caller. Throws Error.
std::thread start_thread(const std::string& name, ThreadRole role, std::function<void()> prepare,
                         std::function<void()> body);

}  // namespace cqrt::detail

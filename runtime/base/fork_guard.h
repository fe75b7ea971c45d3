#pragma once

#include <string>

namespace cqrt::detail {

/// Tells whether the caller is a child of fork(). A child shares the parent's fds and CQ memory but
/// has none of its threads, so anything it did would steal the parent's completions or hang.
///
/// pthread_atfork would be global state. This reads a page that the kernel wipes in a child.
class ForkGuard {
 public:
  /// Throws Error.
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  /// For a loop to keep in a register.
  struct Flag {
    [[nodiscard]] bool in_child() const { return *page == 0; }

    const char* page;
  };

  [[nodiscard]] Flag flag() const { return {flag_}; }
  [[nodiscard]] bool in_child() const { return flag().in_child(); }

  /// Throws Error in a child.
  void refuse_in_child(const std::string& call) const;

 private:
  char* const flag_;
};

}  // namespace cqrt::detail

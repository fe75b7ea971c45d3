#pragma once

#include <csignal>
#include <functional>

#include "runtime/base/owned_fd.h"

namespace cqrt::top {

/// The handlers of ncurses do not serve: they miss SIGHUP and SIGQUIT, turn SIGINT and SIGTERM into
/// exit status 1, and lose a Ctrl-Z that comes during a redraw. HeldSignals keeps the signals that
/// end, suspend, resume or resize waiting on an fd, so that the terminal can be put back before
/// they have their usual effect.
///
/// Thread: for a process with one thread.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  /// Calls `start`, which starts ncurses, in such a way that ncurses leaves these signals alone.
  static void keep_from_ncurses(const std::function<void()>& start);

  /// It is readable while a signal waits.
  [[nodiscard]] int fd() const { return fd_.get(); }
  /// Returns a signal that waits, or 0.
  [[nodiscard]] int take() const;
  /// Lets the signal have its usual effect. Returns if the process lives on, once it is in the
  /// foreground again.
  void obey(int signal) const;

 private:
  void hold() const;

  sigset_t signals_;
  detail::OwnedFd fd_;
};

}  // namespace cqrt::top

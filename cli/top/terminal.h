#pragma once

#include <termios.h>

#include <csignal>
#include <string>

#include "cli/top/screen.h"
#include "runtime/base/owned_fd.h"

namespace cqrt::top {

/// Whether standard output is a terminal that can be drawn on.
bool output_is_a_screen();

/// Takes the width, height and look from standard output and the environment.
void fit_to_output(View& view);

/// The whole screen and the keyboard. It blocks the signals that end or suspend the process and
/// reads them from an fd, so that the terminal is always put back first.
///
/// Lifetime: one at a time, in a process with one thread. After a signal that ends the process,
/// the destructor raises it again.
class Terminal {
 public:
  struct Input {
    std::string keys{};
    bool redraw = false;
    bool quit = false;
  };

  Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  static void show(const Lines& lines);

  /// Returns when there is input, when `fd` is readable (-1: never), or at the deadline.
  Input wait(int fd, Time deadline);

 private:
  void enter();
  void leave();
  void take_signal(Input& input);
  static void take_keys(Input& input);

  sigset_t signals_;
  detail::OwnedFd signal_fd_;
  int ending_signal_ = 0;
  bool has_keyboard_ = false;
  termios usual_mode_{};
};

}  // namespace cqrt::top

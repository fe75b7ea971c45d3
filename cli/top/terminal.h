#pragma once

#include <string>

#include "cli/top/held_signals.h"
#include "cli/top/screen.h"

struct screen;  // The SCREEN of ncurses, whose header is full of macros.

namespace cqrt::top {

/// The whole screen and the keyboard, through ncurses. The terminal is put back when this is
/// destroyed, and before a signal ends or suspends the process.
///
/// Lifetime: one at a time, in a process with one thread.
class Terminal {
 public:
  struct Input {
    std::string keys{};
    bool redraw = false;
    bool quit = false;
  };

  /// `type` names a terminfo entry. Throws if ncurses cannot start with it.
  Terminal(const std::string& type, Look look);
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  /// Shows lines that were drawn for `view`, whose size must be the terminal's.
  static void show(const Lines& lines, const View& view);

  /// Returns when there is input, when `fd` is readable (-1: never), or at the deadline.
  Input wait(int fd, Time deadline);

 private:
  void take_signal();

  HeldSignals signals_;
  bool has_keyboard_;
  ::screen* screen_ = nullptr;
};

}  // namespace cqrt::top

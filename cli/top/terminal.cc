#include "cli/top/terminal.h"

#define NCURSES_NOMACROS  // They have names such as `move` and `erase`.
#include <curses.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <clocale>
#include <stdexcept>

#include "runtime/base/text.h"
#include "runtime/monitor/unix_socket.h"

namespace cqrt::top {
namespace {

/// How long the rest of a key's sequence may take to follow its escape. Nothing is drawn meanwhile.
constexpr int escape_delay_ms = 25;
constexpr int escape = 27;

short pair_of(Style style) { return static_cast<short>(style); }

void start_colours() {
  if (!has_colors()) return;
  start_color();
  const bool has_defaults = use_default_colors() == OK;
  const auto number = [has_defaults](Colour colour, short otherwise) {
    return colour != Colour::usual || has_defaults ? static_cast<short>(colour) : otherwise;
  };
  // The pair of Style::plain is 0, which is fixed.
  for (std::size_t index = 1; index < appearances.size(); ++index) {
    const Appearance& appearance = appearances.at(index);
    init_pair(pair_of(static_cast<Style>(index)), number(appearance.text, COLOR_WHITE),
              number(appearance.background, COLOR_BLACK));
  }
}

void use_style(Style style) {
  const Appearance& appearance = appearance_of(style);
  // Without colours, reverse video stands in for a background.
  const bool reverse =
      appearance.reverse || (appearance.background != Colour::usual && !has_colors());
  attr_set(
      (appearance.bold ? A_BOLD : 0) | (appearance.dim ? A_DIM : 0) | (reverse ? A_REVERSE : 0),
      pair_of(has_colors() ? style : Style::plain), nullptr);
}

void take_keys(Terminal::Input& input) {
  errno = 0;
  for (int key = getch(); key != ERR; key = getch()) {
    if (key == escape) {
      flushinp();  // The letters of a sequence that terminfo does not list are no commands.
    } else if (key < KEY_MIN) {
      input.keys += static_cast<char>(key);
    }
  }
  input.quit |= errno == EIO;  // The keyboard is no longer this process's to read.
}

void give_terminal_back() {
  if (!isendwin()) endwin();
}

}  // namespace

Terminal::Terminal(const std::string& type, Look look) : has_keyboard_(isatty(STDIN_FILENO) == 1) {
  // NOLINTBEGIN(concurrency-mt-unsafe): one thread.
  // ncurses decodes text by the locale, and the user's own need not be installed.
  if (look.unicode && std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) {
    static_cast<void>(std::setlocale(LC_CTYPE, ""));
  }
  // NOLINTEND(concurrency-mt-unsafe)
  // The size is the terminal's own, whatever LINES and COLUMNS say.
  use_env(false);
  use_tioctl(true);
  HeldSignals::keep_from_ncurses([&] { screen_ = newterm(type.c_str(), stdout, stdin); });
  if (screen_ == nullptr) {
    throw std::runtime_error("ncurses cannot start on a terminal of type " + detail::quote(type) +
                             "; set TERM to another, or pass --once");
  }
  cbreak();
  noecho();
  keypad(stdscr, true);
  nodelay(stdscr, true);
  set_escdelay(escape_delay_ms);
  typeahead(-1);
  curs_set(0);
  if (look.colour) start_colours();
}

Terminal::~Terminal() {
  give_terminal_back();
  delscreen(screen_);
}

void Terminal::show(const Lines& lines, const View& view) {
  const auto height = static_cast<int>(view.height);
  const auto width = static_cast<int>(view.width);
  if (is_term_resized(height, width)) {
    resize_term(height, width);
    clearok(curscr, true);
  }
  erase();
  // A name may begin with a combining mark, which ncurses adds to the end of the row above. Going
  // upwards wipes it from there.
  for (std::size_t row = lines.size(); row-- != 0;) {
    move(static_cast<int>(row), 0);
    clrtoeol();
    for (const Span& span : lines[row].spans()) {
      use_style(span.style);
      addstr(span.text.c_str());
    }
  }
  // All of it is sent each time, which repairs what a daemon in the background printed over it.
  redrawwin(stdscr);
  refresh();
}

Terminal::Input Terminal::wait(int fd, Time deadline) {
  std::array waits = {pollfd{signals_.fd(), POLLIN, 0},
                      pollfd{has_keyboard_ ? STDIN_FILENO : -1, POLLIN, 0},
                      pollfd{STDOUT_FILENO, 0, 0}, pollfd{fd, POLLIN, 0}};
  detail::poll_until(waits, deadline);
  const auto& [signal, keyboard, output, other] = waits;
  Input input{.redraw = signal.revents != 0 || keyboard.revents != 0,
              .quit = ((keyboard.revents | output.revents) & ~POLLIN) != 0};
  if (signal.revents != 0) {
    take_signal();
  } else if (keyboard.revents != 0) {
    take_keys(input);
  }
  return input;
}

void Terminal::take_signal() {
  const int signal = signals_.take();
  if (signal == 0 || signal == SIGWINCH) return;
  // SIGCONT comes this way too, because the shell had the terminal after a SIGSTOP.
  give_terminal_back();
  signals_.obey(signal);
  // The user may have changed the terminal's mode meanwhile. The next `show` takes it again.
  def_shell_mode();
}

}  // namespace cqrt::top

#include "cli/top/terminal.h"

#include <strings.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "runtime/monitor/unix_socket.h"

namespace cqrt::top {
namespace {

// The alternate screen, no cursor, and no wrapping, in case the terminal thinks a character wider.
constexpr std::string_view take_screen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view give_screen_back = "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l";

std::string environment(const char* name) {
  const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread.
  return value == nullptr ? "" : value;
}

bool locale_is_utf8() {
  for (const char* const name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const std::string value = environment(name);
    if (value.empty()) continue;
    return strcasestr(value.c_str(), "utf-8") != nullptr ||
           strcasestr(value.c_str(), "utf8") != nullptr;
  }
  return false;
}

void write_all(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDOUT_FILENO, text.data(), text.size());
    if (count > 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN || errno == EINTR) {
      std::array waits = {pollfd{STDOUT_FILENO, POLLOUT, 0}};
      detail::poll_until(waits, Time::max());
    } else {
      return;  // The terminal has gone, which `wait` notices.
    }
  }
}

sigset_t signals_to_read() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH}) {
    sigaddset(&signals, signal);
  }
  return signals;
}

/// In the background, tcdrain stops the process until `fg`, and until then `kill` works as usual.
void block_in_foreground(const sigset_t& signals) {
  tcdrain(STDIN_FILENO);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

bool output_is_a_screen() { return isatty(STDOUT_FILENO) == 1 && environment("TERM") != "dumb"; }

void fit_to_output(View& view) {
  view.look = {.unicode = locale_is_utf8(),
               .colour = output_is_a_screen() && environment("NO_COLOR").empty()};
  if (isatty(STDOUT_FILENO) != 1) return;
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  // A serial line has no size.
  view.width = size.ws_col == 0 ? 80 : size.ws_col;
  view.height = size.ws_row == 0 ? 24 : size.ws_row;
}

Terminal::Terminal()
    : signals_(signals_to_read()), signal_fd_(signalfd(-1, &signals_, SFD_CLOEXEC), "signalfd") {
  block_in_foreground(signals_);
  enter();
}

Terminal::~Terminal() {
  leave();
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  if (ending_signal_ != 0) static_cast<void>(raise(ending_signal_));
}

void Terminal::enter() {
  if (!has_keyboard_) has_keyboard_ = tcgetattr(STDIN_FILENO, &usual_mode_) == 0;
  if (has_keyboard_) {
    termios mode = usual_mode_;
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  write_all(take_screen);
}

void Terminal::leave() {
  write_all(give_screen_back);
  if (has_keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &usual_mode_);
  has_keyboard_ = false;
}

void Terminal::show(const Lines& lines) {
  std::string frame;
  for (std::size_t row = 0; row < lines.size(); ++row) {
    frame += "\x1b[" + std::to_string(row + 1) + "H\x1b[K" + lines[row];
  }
  write_all(frame);
}

Terminal::Input Terminal::wait(int fd, Time deadline) {
  std::array waits = {pollfd{signal_fd_.get(), POLLIN, 0},
                      pollfd{has_keyboard_ ? STDIN_FILENO : -1, POLLIN, 0},
                      pollfd{STDOUT_FILENO, 0, 0}, pollfd{fd, POLLIN, 0}};
  detail::poll_until(waits, deadline);
  Input input{.quit = waits[2].revents != 0};
  if (waits[0].revents != 0) {
    take_signal(input);
  } else if (waits[1].revents != 0) {
    take_keys(input);
  }
  return input;
}

void Terminal::take_signal(Input& input) {
  signalfd_siginfo info{};
  if (read(signal_fd_.get(), &info, sizeof info) != sizeof info) return;
  input.redraw = true;
  switch (const auto signal = static_cast<int>(info.ssi_signo)) {
    case SIGWINCH:
      break;
    case SIGTSTP:
      leave();
      pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
      static_cast<void>(raise(SIGTSTP));
      block_in_foreground(signals_);
      [[fallthrough]];
    case SIGCONT:
      enter();
      break;
    default:
      ending_signal_ = signal;
      input.quit = true;
  }
}

void Terminal::take_keys(Input& input) {
  std::array<char, 256> buffer{};
  const ssize_t count = read(STDIN_FILENO, buffer.data(), buffer.size());
  if (count <= 0) {
    input.quit |= count == 0 || (errno != EAGAIN && errno != EINTR);
    return;
  }
  // Arrow and function keys arrive as an escape and letters, which are no commands.
  const std::string_view keys(buffer.data(), static_cast<std::size_t>(count));
  input.keys = keys.substr(0, keys.find('\x1b'));
  input.redraw = true;
}

}  // namespace cqrt::top

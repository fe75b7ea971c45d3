#include "cli/top/held_signals.h"

#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <map>

namespace cqrt::top {
namespace {

sigset_t signals_to_hold() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH}) {
    sigaddset(&signals, signal);
  }
  return signals;
}

}  // namespace

HeldSignals::HeldSignals()
    : signals_(signals_to_hold()), fd_(signalfd(-1, &signals_, SFD_CLOEXEC), "signalfd") {
  hold();
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr); }

void HeldSignals::keep_from_ncurses(const std::function<void()>& start) {
  // As it starts, ncurses takes those of these signals that have no handler.
  std::map<int, sighandler_t> usual;
  for (const int signal : {SIGINT, SIGTERM, SIGTSTP}) {
    usual[signal] = std::signal(signal, [](int) {});
  }
  start();
  for (const auto& [signal, handler] : usual) static_cast<void>(std::signal(signal, handler));
}

int HeldSignals::take() const {
  signalfd_siginfo info{};
  return read(fd(), &info, sizeof info) == sizeof info ? static_cast<int>(info.ssi_signo) : 0;
}

void HeldSignals::obey(int signal) const {
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  static_cast<void>(raise(signal));
  hold();
}

void HeldSignals::hold() const {
  // In the background, tcdrain stops the process until `fg`, and until then `kill` works as usual.
  tcdrain(STDOUT_FILENO);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

}  // namespace cqrt::top

#include "tests/monitor/top_process.h"

#include <fcntl.h>
#include <pty.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "tests/support/waiting.h"

namespace cqrt::test {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) pointers[index] = words[index].data();
  return pointers;
}

}  // namespace

TopProcess::TopProcess(std::vector<std::string> arguments, Output output,
                       std::vector<std::string> settings) {
  std::array<int, 2> ends{};
  const winsize size{24, 100, 0, 0};
  if ((output == Output::pipe ? pipe(ends.data())
                              : openpty(ends.data(), &ends[1], nullptr, nullptr, &size)) != 0) {
    throw std::runtime_error("cannot make a pipe or a terminal");
  }
  our_end_ = ends[0];
  its_end_ = ends[1];
  for (const int end : ends) fcntl(end, F_SETFD, FD_CLOEXEC);
  fcntl(our_end_, F_SETFL, O_NONBLOCK);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = output == Output::pipe ? 1 : 0; fd <= 2; ++fd) {
    posix_spawn_file_actions_adddup2(&actions, its_end_, fd);
  }
  // As a shell's job: SIGTSTP does not stop a process whose group has no parent in the session.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  arguments.insert(arguments.begin(), {"cli/cqrt", "top"});
  if (const char* emulator = secure_getenv("CQRT_TEST_EMULATOR")) {
    arguments.insert(arguments.begin(), emulator);
  }
  // No name may come twice: getenv finds the first, but an emulator keeps the last.
  for (const std::string_view usual : {"TERM=xterm", "LANG=C.UTF-8", "NO_COLOR=1"}) {
    const auto has_its_name = [name = usual.substr(0, usual.find('=') + 1)](const auto& setting) {
      return setting.starts_with(name);
    };
    if (std::ranges::none_of(settings, has_its_name)) settings.emplace_back(usual);
  }
  const int error = posix_spawn(&pid_, arguments[0].c_str(), &actions, &attributes,
                                pointers_to(arguments).data(), pointers_to(settings).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::runtime_error("cannot start cli/cqrt");
}

TopProcess::~TopProcess() {
  if (pid_ != 0) {
    signal(SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  close(our_end_);
  close(its_end_);
}

void TopProcess::read_some() {
  std::array<char, 65536> buffer{};
  for (ssize_t count = 0; (count = read(our_end_, buffer.data(), buffer.size())) > 0;) {
    output_.append(buffer.data(), static_cast<std::size_t>(count));
  }
}

bool TopProcess::shows(std::string_view text) {
  return eventually([&] {
    read_some();
    const std::size_t place = output_.find(text);
    if (place != std::string::npos) output_.erase(0, place + text.size());
    return place != std::string::npos;
  });
}

int TopProcess::wait() {
  int status = -1;
  const bool changed = eventually([&] {
    read_some();
    return waitpid(pid_, &status, WNOHANG | WUNTRACED) == pid_;
  });
  read_some();
  if (changed && !WIFSTOPPED(status)) pid_ = 0;
  return status;
}

void TopProcess::type(std::string_view keys) const {
  if (write(our_end_, keys.data(), keys.size()) < 0) throw std::runtime_error("cannot type");
}

void TopProcess::signal(int number) const {
  if (pid_ != 0) kill(pid_, number);
}

void TopProcess::resize(unsigned short columns, unsigned short rows) const {
  const winsize size{rows, columns, 0, 0};
  ioctl(our_end_, TIOCSWINSZ, &size);
  signal(SIGWINCH);  // The kernel tells only those whose controlling terminal it is.
}

void TopProcess::hang_up() { close(std::exchange(our_end_, -1)); }

bool TopProcess::terminal_is_usual() const {
  termios mode{};
  return tcgetattr(its_end_, &mode) == 0 && (mode.c_lflag & (ECHO | ICANON)) == (ECHO | ICANON);
}

}  // namespace cqrt::test

#pragma once

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>
#include <stdexcept>
#include <utility>

namespace cqrt::testing {

/// A forked process, which swaps plain values with the test. It is killed with this object, and
/// until then it sleeps once `body` has returned.
class Child {
 public:
  explicit Child(const std::function<void(const Child&)>& body) {
    std::array<int, 2> fds{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds.data()) != 0 || (pid_ = fork()) < 0) {
      throw std::runtime_error("cannot start a child");
    }
    fd_ = fds[pid_ == 0 ? 0 : 1];
    close(fds[pid_ == 0 ? 1 : 0]);
    if (pid_ != 0) return;
    try {
      body(*this);
      hear<int>();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    _exit(1);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    kill();
    close(fd_);
  }

  template <typename Value>
  void tell(const Value& value) const {
    send(fd_, &value, sizeof value, MSG_NOSIGNAL);
  }

  template <typename Value>
  Value hear() const {
    Value value{};
    if (recv(fd_, &value, sizeof value, 0) <= 0) {
      throw std::runtime_error("the other end has ended");
    }
    return value;
  }

  /// Returns once all its threads have stopped.
  void stop() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }

  void kill() {
    if (pid_ == 0) return;
    ::kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  pid_t pid_ = 0;
  int fd_ = -1;
};

}  // namespace cqrt::testing

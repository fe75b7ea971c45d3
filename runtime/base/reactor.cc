#include "runtime/base/reactor.h"

#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::detail {

Reactor::Reactor(const ForkGuard& fork)
    : fork_(fork), epoll_(epoll_create1(EPOLL_CLOEXEC), "epoll_create1") {
  for (const int signal : {mailbox_.fd(), timers_.fd()}) {
    if (const int error = watch(signal, EPOLLIN | EPOLLET, nullptr); error != 0) {
      throw call_failed("runtime", "epoll_ctl", error);
    }
  }
}

int Reactor::watch(int fd, std::uint32_t events, Watcher* watcher) {
  epoll_event event{.events = events, .data = {.ptr = watcher}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : errno;
}

void Reactor::unwatch(int fd) {
  if (!fork_.in_child()) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
}

bool Reactor::prepare_to_sleep() {
  if (fork_.in_child()) return false;
  timers_.prepare_to_sleep();
  return mailbox_.prepare_to_sleep();
}

bool Reactor::fetch(bool block) {
  if (fork_.in_child()) return false;
  const int count =
      epoll_wait(epoll_.get(), ready_.data(), static_cast<int>(ready_.size()), block ? -1 : 0);
  ready_count_ = static_cast<unsigned>(std::max(count, 0));  // EINTR is an empty wake-up.
  return count > 0;
}

void Reactor::dispatch() {
  for (const epoll_event& event : std::span(ready_).first(std::exchange(ready_count_, 0))) {
    if (fork_.in_child()) return;
    if (auto* const watcher = static_cast<Watcher*>(event.data.ptr)) {
      watcher->on_ready(event.events);
    }
  }
}

int set_non_blocking(int fd, bool non_blocking) {
  int value = non_blocking ? 1 : 0;
  return ioctl(fd, FIONBIO, &value) == 0 ? 0 : errno;
}

}  // namespace cqrt::detail

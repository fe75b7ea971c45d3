#include "runtime/soft/event_fd.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

namespace cqrt::soft {

EventFd::EventFd() : fd_(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "eventfd", "device 'soft'") {}

void EventFd::give(std::uint64_t tokens) const {
  // Not write(), at which a thread that posts could be cancelled.
  syscall(SYS_write, fd(), &tokens, sizeof tokens);
}

int EventFd::take() const {
  eventfd_t token = 0;
  return eventfd_read(fd(), &token) == 0 ? 0 : errno;
}

void EventFd::withdraw(std::uint64_t tokens) const {
  if (tokens == 0 || getpid() != maker_) return;
  // Kernels before 5.8 refuse RWF_NOWAIT here, which leaves a blocking fd with spare tokens.
  const int flags = (fcntl(fd(), F_GETFL) & O_NONBLOCK) != 0 ? 0 : RWF_NOWAIT;
  eventfd_t token = 0;
  const iovec into{.iov_base = &token, .iov_len = sizeof token};
  while (tokens > 0 && preadv2(fd(), &into, 1, -1, flags) > 0) --tokens;
}

}  // namespace cqrt::soft

#include "runtime/base/fork_guard.h"

#include <sys/mman.h>

#include <cerrno>

#include "runtime/base/errors.h"

namespace cqrt::detail {

ForkGuard::ForkGuard()
    : flag_(static_cast<char*>(
          mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  if (flag_ == MAP_FAILED) throw call_failed("runtime", "mmap", ENOMEM);
  if (madvise(flag_, 1, MADV_WIPEONFORK) != 0) {
    const int error = errno;
    munmap(flag_, 1);
    throw call_failed("runtime", "madvise(MADV_WIPEONFORK)", error,
                      "cqrt needs Linux 4.18 or later");
  }
  *flag_ = 1;
}

ForkGuard::~ForkGuard() { munmap(flag_, 1); }

void ForkGuard::refuse_in_child(const std::string& call) const {
  if (!in_child()) return;
  throw make_error(ECHILD, call +
                               ": the runtime belongs to the parent process, and its threads do "
                               "not survive fork(); create a new Runtime in the child");
}

}  // namespace cqrt::detail

#pragma once

#include <pthread.h>

#include <cerrno>
#include <new>
#include <system_error>

namespace cqrt::sim {

/// Runs a call for a C program, and returns its errno value or that of what it threw. The thread
/// cannot be cancelled meanwhile, as it could not be in the kernel.
template <typename Call>
int guarded(const Call& call) {
  int before = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
  int error = 0;
  try {
    error = call();
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  }
  pthread_setcancelstate(before, &before);
  return error;
}

}  // namespace cqrt::sim

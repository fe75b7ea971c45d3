#include "runtime/api/c/failure.h"

#include <cqrt/cqrt_c.h>
#include <cqrt/error.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <new>
#include <stdexcept>

namespace cqrt::detail::c {
namespace {

/// Has no destructor, so that an exit handler can still fail a call.
struct LastError {
  const char* text = "";
  char* buffer = nullptr;
  std::size_t capacity = 0;
};
thread_local LastError last_error;

struct FreeAtThreadExit {
  ~FreeAtThreadExit() {
    std::free(last_error.buffer);
    last_error = {};
  }
};

bool reserve(std::size_t size) {
  static thread_local const FreeAtThreadExit free_at_thread_exit;
  if (size <= last_error.capacity) return true;
  void* const larger = std::realloc(last_error.buffer, size);
  if (larger == nullptr) return false;
  last_error.buffer = static_cast<char*>(larger);
  last_error.capacity = size;
  return true;
}

const char* explain(int value, const char* if_invalid) {
  switch (value) {
    case EINVAL:
      return if_invalid;
    case ECANCELED:
      return "the queue is closed or the runtime has ended, so it takes no more work";
    case ETIMEDOUT:
      return "no completion arrived within the timeout";
    case EOVERFLOW:
      return "the CQ overran and lost completions; close the queue, and make a deeper one";
    case ENODEV:
      return "the device has failed or been removed; close its queues, and open it again";
    case EDEADLK:
      return "this thread would have to serve the wait; use a timeout of 0, or another thread";
    case ECHILD:
      return "this is a child of fork(), which has no runtime threads; make a new runtime";
    default:
      return "the device refused; see its limits (ibv_devinfo -v) and the kernel log";
  }
}

}  // namespace

int fail(int value, std::initializer_list<std::string_view> pieces) noexcept {
  std::size_t size = 1;
  for (const std::string_view piece : pieces) size += piece.size();
  if (!reserve(size)) {
    last_error.text = "there was no memory for the text of this error";
    return -value;
  }
  char* end = last_error.buffer;
  for (const std::string_view piece : pieces) end = std::copy(piece.begin(), piece.end(), end);
  *end = '\0';
  last_error.text = last_error.buffer;
  return -value;
}

int fail_with_exception(const char* call) noexcept {
  try {
    throw;
  } catch (const std::system_error& error) {
    return fail(error.code().value() > 0 ? error.code().value() : EIO, {error.what()});
  } catch (const std::bad_alloc&) {
    return fail(ENOMEM, {call, ": out of memory; free some, or raise the process's limits"});
  } catch (const std::logic_error& error) {
    return fail(EINVAL, {call, ": ", error.what()});
  } catch (const std::exception& error) {
    return fail(EIO, {call, ": ", error.what()});
  } catch (...) {
    return fail(EINTR, {call, ": a callback threw an object that is no std::exception"});
  }
}

void refuse(const std::string& text) { throw std::invalid_argument(text); }

void refuse_null(const char* name) { refuse(std::string("`") + name + "` must not be NULL"); }

int result_of(const char* call, std::error_code error, const char* if_invalid) noexcept {
  if (!error) return 0;
  std::array<char, 64> scratch{};
  return fail(error.value(), {call, ": ", strerror_r(error.value(), scratch.data(), scratch.size()),
                              ": ", explain(error.value(), if_invalid)});
}

}  // namespace cqrt::detail::c

const char* cqrt_last_error() { return cqrt::detail::c::last_error.text; }

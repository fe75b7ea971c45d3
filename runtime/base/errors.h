#pragma once

#include <cqrt/error.h>

#include <cerrno>
#include <new>
#include <string>
#include <system_error>

namespace cqrt::detail {

inline std::error_code errno_code(int value) { return {value, std::generic_category()}; }

inline Error make_error(int value, const std::string& text) { return {errno_code(value), text}; }

/// For a call that returns a code: what `call` returns, or ENOMEM if it throws std::bad_alloc.
template <typename Call>
std::error_code unless_out_of_memory(const Call& call) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return errno_code(ENOMEM);
  }
}

/// "OBJECT: CALL failed: REASON; CURE". Without `cure` it gives the usual one for that errno value.
Error call_failed(const std::string& object, const std::string& call, int value,
                  const std::string& cure = {});

/// The cure for a call that may have run into RLIMIT_MEMLOCK, with the present limit.
std::string locked_memory_cure();

}  // namespace cqrt::detail

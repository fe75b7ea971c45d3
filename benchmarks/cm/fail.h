#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace cqrt::bench {

/// Throws std::runtime_error: "CALL failed: REASON; CURE".
[[noreturn]] inline void fail(const std::string& call, int error, const std::string& cure = {}) {
  throw std::runtime_error(call + " failed: " + std::generic_category().message(error) +
                           (cure.empty() ? "" : "; " + cure));
}

}  // namespace cqrt::bench

#pragma once

#include <string>

#include "cli/top/screen.h"

namespace cqrt::top {

/// Redraws the terminal every `interval` until the user quits. It outlasts the daemon, and goes on
/// when one is there again. `terminal_type` names a terminfo entry. Throws Error if the path can
/// never work.
void watch(const std::string& path, Duration interval, View view, const std::string& terminal_type);

}  // namespace cqrt::top

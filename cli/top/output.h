#pragma once

// What standard output can show.

#include <optional>
#include <string>

#include "cli/top/screen.h"

namespace cqrt::top {

bool output_is_a_terminal();

/// Takes the width, height and look from standard output and the environment.
void fit_to_output(View& view);

/// The terminfo entry to draw the live view with, or nothing if the terminal cannot show that view.
/// Unless the answer is TERM itself, it says why on standard error.
std::optional<std::string> choose_terminal_type();

}  // namespace cqrt::top

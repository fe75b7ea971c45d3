#pragma once

// A program describes its options with these plain types, so that only its main.cc compiles CLI11.

#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace cqrt::command_line {

enum ExitStatus : int { exit_done = 0, exit_failed = 1, exit_bad_usage = 2 };

/// Ends the command with exit_bad_usage, as a cqrt::Error with EINVAL does. Any other exception
/// ends it with exit_failed. Its text goes to standard error.
using UsageError = std::invalid_argument;

struct Option {
  std::string name;   ///< "--config"; without dashes, a positional argument.
  std::string value;  ///< What the help calls its value, such as "FILE". Empty for a switch.
  std::string help;
  /// Left alone unless the option is given. A list also takes "a,b".
  std::variant<bool*, std::string*, unsigned*, double*, std::optional<unsigned>*,
               std::optional<double>*, std::vector<std::string>*>
      target;
};

}  // namespace cqrt::command_line

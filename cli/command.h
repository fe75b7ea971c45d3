#pragma once

#include <functional>
#include <string>
#include <vector>

#include "benchmarks/command_line/option.h"

namespace cqrt::cli {

using enum command_line::ExitStatus;
using command_line::Option;
using command_line::UsageError;

/// A subcommand of `cqrt`.
struct Command {
  std::string name;
  std::string summary;
  std::string examples;  ///< Lines for the end of the help.
  std::vector<Option> options;
  /// Returns the exit status. It must own what the options point to.
  std::function<int()> run;
  /// If set, it gets the words after `--`, or from the first that is no option, exactly as given.
  std::vector<std::string>* other_command = nullptr;
};

}  // namespace cqrt::cli

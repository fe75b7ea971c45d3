#pragma once

// All header, so that CLI11 is compiled once for each program.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "benchmarks/command_line/option.h"

namespace cqrt::command_line {

inline void add_option(CLI::App& app, const Option& option, bool* target) {
  app.add_flag(option.name, *target, option.help);
}

template <typename Value>
void add_option(CLI::App& app, const Option& option, Value* target) {
  CLI::Option* added = app.add_option(option.name, *target, option.help)->type_name(option.value);
  // An unset shell variable must not pass for the default.
  added->check([](const std::string& value) { return value.empty() ? "the value is empty" : ""; });
  if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
    added->delimiter(',');
    // Or it would swallow the positional arguments that follow it.
    if (option.name.starts_with('-')) added->allow_extra_args(false);
  }
}

inline void add_options(CLI::App& app, const std::vector<Option>& options) {
  for (const Option& option : options) {
    std::visit([&](auto* target) { add_option(app, option, target); }, option.target);
  }
}

}  // namespace cqrt::command_line

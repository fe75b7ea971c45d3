#include <cqrt/cqrt_c.h>
#include <cqrt/error.h>

#include <algorithm>
#include <iostream>
#include <sstream>
#include <string_view>

#include "benchmarks/command_line/add_options.h"
#include "cli/bench_command.h"
#include "cli/command.h"
#include "cli/doctor_command.h"
#include "cli/plan_command.h"
#include "cli/sim_command.h"
#include "cli/soak/command.h"
#include "cli/top/command.h"
#include "runtime/base/text.h"

namespace cqrt::cli {
namespace {

std::vector<Command> all_commands() {
  return {
      bench_command(), plan_command(), doctor_command(),
      sim_command(),   soak_command(), top_command(),
  };
}

void add_command(CLI::App& app, const Command& command) {
  CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
  subcommand.footer("Examples:\n" + command.examples);
  add_options(subcommand, command.options);
}

/// Moves the other command out of the arguments, and returns how many of them are left.
int take_other_command(const Command& command, int argc, char** argv) {
  if (command.other_command == nullptr || argc < 2 || argv[1] != command.name) return argc;
  int own = 2;
  for (; own < argc && argv[own][0] == '-' && argv[own] != std::string_view("--"); ++own) {
    const auto option = std::ranges::find(command.options, argv[own], &Option::name);
    if (option != command.options.end() && !option->value.empty() && own + 1 < argc) ++own;
  }
  const bool has_mark = own < argc && argv[own] == std::string_view("--");
  command.other_command->assign(argv + own + (has_mark ? 1 : 0), argv + argc);
  return own;
}

int complain(const std::string& message, int status) {
  std::istringstream lines(message);
  for (std::string line; std::getline(lines, line);) {
    std::cerr << "cqrt: " << detail::printable(line) << '\n';
  }
  return status;
}

int run(int argc, char** argv) {
  const std::vector<Command> commands = all_commands();
  CLI::App app("Plans, checks and measures RDMA completion dispatch.", "cqrt");
  app.set_version_flag("--version", "cqrt " + std::to_string(CQRT_VERSION_MAJOR) + '.' +
                                        std::to_string(CQRT_VERSION_MINOR) + '.' +
                                        std::to_string(CQRT_VERSION_PATCH));
  app.require_subcommand(0, 1);
  for (const Command& command : commands) {
    add_command(app, command);
    argc = take_other_command(command, argc, argv);
  }
  app.footer(
      "`cqrt SUBCOMMAND --help` gives its options and examples.\n"
      "Exit status: 0 done, 1 failed while running, 2 bad usage or config.");

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    throw UsageError(detail::printable(error.what()) + "; see `cqrt " +
                     (chosen.empty() ? "" : chosen.front()->get_name() + ' ') + "--help`");
  }
  for (const Command& command : commands) {
    if (app.got_subcommand(command.name)) return command.run();
  }
  std::cerr << app.help();
  return exit_bad_usage;
}

}  // namespace
}  // namespace cqrt::cli

int main(int argc, char** argv) {
  using namespace cqrt::cli;
  try {
    const int status = run(argc, argv);
    if (!std::cout.flush() || std::ferror(stdout) != 0) {
      return complain("cannot write to standard output: is the disk full?", exit_failed);
    }
    return status;
  } catch (const UsageError& error) {
    return complain(error.what(), exit_bad_usage);
  } catch (const cqrt::Error& error) {
    return complain(error.what(),
                    error.code() == std::errc::invalid_argument ? exit_bad_usage : exit_failed);
  } catch (const std::exception& error) {
    return complain(error.what(), exit_failed);
  }
}

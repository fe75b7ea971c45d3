#include "cli/sim_command.h"

#include <cqrt/error.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <memory>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/config/duration.h"
#include "runtime/soft/profiles.h"
#include "sim/fabric/environment.h"

namespace cqrt::cli {
namespace {

// As a shell's.
constexpr int exit_cannot_run = 126;
constexpr int exit_not_found = 127;

struct Arguments {
  std::string like;
  std::string delay = "0ns";
  std::vector<std::string> command;
};

/// Beside the command in a build tree, or under the prefix that it is installed in.
std::string find_libraries() {
  namespace fs = std::filesystem;
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = here.parent_path() / "libexec/cqrt/sim";
  for (const fs::path& folder : {here / "sim", installed}) {
    std::error_code ignored;
    if (!fs::exists(folder / "libibverbs.so.1", ignored) ||
        !fs::exists(folder / "librdmacm.so.1", ignored)) {
      continue;
    }
    if (folder.native().find_first_of(":;$") == std::string::npos) return folder;
    throw std::runtime_error("the loader would misread the folder " +
                             detail::quote(folder.native()) +
                             "; install cqrt in one without any of : ; $");
  }
  throw std::runtime_error("the drop-in libraries are not in " + detail::quote(installed.native()) +
                           "; install cqrt again, and move its prefix only as a whole");
}

void set_variable(const char* name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  if (setenv(name, value.c_str(), 1) != 0) throw detail::make_error(errno, "setenv failed");
}

/// An rdma_cm id takes an fd here, and none on an adapter. The bound spares programs that close
/// every possible fd.
void make_room_for_ids() {
  constexpr rlim_t ample = 65'536;
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::clamp(ample, files.rlim_cur, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
}

/// The command takes this process's place, so signals and the exit status are its own. The fabric
/// needs no server, since it consists of its processes' sockets and memory.
int run(Arguments& arguments) {
  if (arguments.command.empty()) {
    throw UsageError("there is no command to run; try `cqrt sim -- ibv_devinfo`");
  }
  const detail::ParsedDuration delay = detail::parse_duration(arguments.delay);
  if (!delay.fault.empty()) {
    throw UsageError("--delay is " + detail::quote(arguments.delay) + ": " + delay.fault);
  }
  set_variable(sim::like_variable,
               std::string(soft::find_profile(arguments.like).options.provider));
  set_variable(sim::delay_variable, std::to_string(delay.value.count()));
  set_variable(sim::fabric_variable, sim::new_fabric_name());
  std::string path = find_libraries();
  // An empty entry would stand for the current folder.
  if (const char* rest = secure_getenv("LD_LIBRARY_PATH"); rest != nullptr && *rest != '\0') {
    path.append(":").append(rest);
  }
  set_variable("LD_LIBRARY_PATH", path);
  make_room_for_ids();

  std::vector<char*> words;
  for (std::string& word : arguments.command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  const int error = errno;
  std::cerr << "cqrt: cannot run " << detail::quote(words.front()) << ": "
            << detail::errno_code(error).message()
            << "; give a program on PATH, or use `sh -c` for a shell's syntax\n";
  return error == ENOENT ? exit_not_found : exit_cannot_run;
}

}  // namespace

Command sim_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "sim",
      .summary = "Run the COMMAND after `--`, and its children, on the software device sim0",
      .examples =
          "  cqrt sim -- ibv_devinfo\n"
          "  cqrt sim -- sh -c 'rping -s -a 127.0.0.1 -C 9 & sleep 1; rping -c -a 127.0.0.1 -C 9'\n"
          "  cqrt sim --like mlx5 --delay 200us -- ctest",
      .options =
          {
              {"--like", "PROVIDER", "Take on the habits of this provider, such as mlx5 or efa",
               &arguments->like},
              {"--delay", "TIME", "Start each request this long after its post, such as 200us",
               &arguments->delay},
          },
      .run = [arguments] { return run(*arguments); },
      .other_command = &arguments->command,
  };
}

}  // namespace cqrt::cli

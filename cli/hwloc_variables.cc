#include "cli/hwloc_variables.h"

#include <unistd.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace cqrt::cli {

void forget_hwloc_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    // Those that stay say where hwloc is installed, or ask it why it refuses a description.
    if (name.starts_with("HWLOC_") && !name.starts_with("HWLOC_PLUGINS_") &&
        !name.ends_with("_VERBOSE")) {
      names.emplace_back(name);
    }
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other thread.
  for (const std::string& name : names) unsetenv(name.c_str());
}

}  // namespace cqrt::cli

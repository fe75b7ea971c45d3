#include <cqrt/config.h>
#include <cqrt/error.h>

#include "runtime/config/placement.h"
#include "runtime/config/reader.h"
#include "runtime/config/schema.h"

namespace cqrt {
namespace {

/// A sound file is accepted on any machine. One that has to be mended anyway is also checked
/// against this machine, to spare its author a second round.
Config config_from(const detail::ConfigText& text, std::string_view section) {
  try {
    return detail::read_config(text, section, nullptr);
  } catch (const Error&) {
    const affinity::Topology machine = detail::read_host();
    return detail::read_config(text, section, &machine);
  }
}

}  // namespace

Config Config::load(const std::string& path, std::string_view section) {
  return config_from(detail::read_config_file(path), section);
}

Config Config::parse(std::string_view yaml, std::string_view section) {
  return config_from({"config", std::string(yaml.substr(0, detail::schema::max_file_bytes + 1))},
                     section);
}

}  // namespace cqrt

#include "runtime/config/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

constexpr std::size_t most_faults = 100;

bool is_as_read(const Config& config, const Setting& setting) {
  const Config& read = config.source->as_read;
  if (const auto entry = setting.entry) {
    return *entry < read.cores.size() && *entry < config.cores.size() &&
           read.cores[*entry] == config.cores[*entry];
  }
  // The reader keeps no faulty value, so at the top level only these four can fail later on.
  if (setting.key == "stats_socket") return read.stats_socket == config.stats_socket;
  if (setting.key == "device") return read.device == config.device;
  if (setting.key == "allowed_cpus") return read.allowed_cpus == config.allowed_cpus;
  return setting.key == "cores" && read.cores == config.cores && read.all_cores == config.all_cores;
}

Position locate(const Config& config, const Setting& setting) {
  if (!config.source || !is_as_read(config, setting)) return {};
  const auto found = config.source->positions.find(setting);
  return found == config.source->positions.end() ? Position{} : found->second;
}

}  // namespace

Faults::Faults(const Config& config) : Faults() {
  if (config.source) source_name_ = config.source->name;
}

void Faults::add(Position position, const std::string& text) {
  // An anchored value is read once for each alias.
  if (std::find(faults_.begin(), faults_.end(), std::pair(position, text)) != faults_.end()) return;
  if (faults_.size() == most_faults) {
    overflowed_ = true;
  } else {
    faults_.emplace_back(position, text);
  }
}

void Faults::add(const Config& config, const Setting& setting, const std::string& text) {
  const Position position = locate(config, setting);
  const bool name_entry = position.line == 0 && setting.entry;
  add(position, name_entry ? fmt::format("cores[{}]: {}", *setting.entry, text) : text);
}

void Faults::throw_if_any() const {
  if (faults_.empty()) return;
  std::multimap<Position, std::string> in_order(faults_.begin(), faults_.end());
  const std::string name = printable(source_name_);
  std::string report;
  for (const auto& [position, text] : in_order) {
    if (!report.empty()) report += '\n';
    report += position.line == 0
                  ? fmt::format("{}: {}", name, text)
                  : fmt::format("{}:{}:{}: {}", name, position.line, position.column, text);
  }
  if (overflowed_) report += fmt::format("\n{}: there are more faults; mend these first", name);
  throw make_error(EINVAL, report);
}

std::string describe_place(const Config& config, const Setting& setting) {
  if (const Position position = locate(config, setting); position.line != 0) {
    return fmt::format("'{}' on line {}", setting.key, position.line);
  }
  return setting.entry ? fmt::format("cores[{}].{}", *setting.entry, setting.key)
                       : std::string(setting.key);
}

}  // namespace cqrt::detail

#include "affinity/device_name.h"

#include <algorithm>
#include <charconv>
#include <tuple>

namespace cqrt::affinity {
namespace {

bool may_have_port(const Adapter& adapter, unsigned number) {
  if (adapter.ports.empty()) return number != 0;
  return std::ranges::find(adapter.ports, number, &Port::number) != adapter.ports.end();
}

FoundDevice find_interface(const std::vector<Adapter>& adapters, std::string_view name) {
  const auto is_in = [name](const std::vector<std::string>& names) {
    return std::find(names.begin(), names.end(), name) != names.end();
  };
  FoundDevice best;
  std::tuple<bool, bool, bool> best_rank;
  for (const Adapter& adapter : adapters) {
    for (const Port& port : adapter.ports) {
      const bool in_use = is_in(port.interfaces);
      if (!in_use && !is_in(port.standby)) continue;
      const std::tuple rank(!port.active, !in_use, adapter.emulated);
      if (best.adapter != nullptr && rank >= best_rank) continue;
      best = {&adapter, port.number};
      best_rank = rank;
    }
  }
  return best;
}

}  // namespace

DeviceName split_port(std::string_view name) {
  const std::size_t colon = name.rfind(':');
  if (colon == std::string_view::npos || colon == 0) return {name};
  unsigned port = 0;
  const char* const end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, port);
  if (error != std::errc{} || stop != end) return {name};
  return {name.substr(0, colon), port};
}

FoundDevice find_device(const std::vector<Adapter>& adapters, std::string_view name) {
  for (const Adapter& adapter : adapters) {
    if (adapter.name == name) return {&adapter};
  }
  const auto [device, port] = split_port(name);
  for (const Adapter& adapter : adapters) {
    if (port && adapter.name == device && may_have_port(adapter, *port)) return {&adapter, port};
  }
  return find_interface(adapters, name);
}

}  // namespace cqrt::affinity

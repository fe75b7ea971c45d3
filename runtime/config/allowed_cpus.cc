#include "runtime/config/allowed_cpus.h"

#include <set>
#include <variant>

namespace cqrt::detail {

affinity::Topology with_allowed_cpus(affinity::Topology machine, const Config& config) {
  if (config.allowed_cpus == decltype(config.allowed_cpus)(AllowedCpus::mask)) return machine;
  const auto* const list = std::get_if<std::vector<unsigned>>(&config.allowed_cpus);
  std::set<unsigned> listed;
  if (list != nullptr) listed.insert(list->begin(), list->end());
  for (affinity::Cpu& cpu : machine.cpus) {
    const bool in_cpuset = cpu.allowed || cpu.left_out;
    cpu.allowed = in_cpuset && (list == nullptr || listed.contains(cpu.id));
    cpu.left_out = in_cpuset && !cpu.allowed;
  }
  return machine;
}

}  // namespace cqrt::detail

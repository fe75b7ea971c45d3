#include "runtime/config/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "affinity/cpu_list.h"
#include "affinity/device_name.h"
#include "runtime/base/text.h"
#include "runtime/config/duration.h"
#include "runtime/config/spelling.h"

namespace cqrt::detail {
namespace {

using affinity::format_cpu_list;
using affinity::name_list;
using affinity::Topology;

/// Checks the keys of the top level, or of one entry.
class Checker {
 public:
  Checker(const Config& config, std::optional<std::size_t> entry, Faults& faults)
      : config_(config), entry_(entry), faults_(faults) {}

  void fault(std::string_view key, const std::string& text) const {
    faults_.add(config_, {entry_, key}, text);
  }

  void number(std::string_view key, std::optional<unsigned> value,
              schema::NumberRange range) const {
    if (value && !range.holds(*value)) bad_value(key, std::to_string(*value), cure_for(range));
  }

  void duration(std::string_view key, std::optional<std::chrono::nanoseconds> value,
                schema::DurationRange range) const {
    if (value && !range.holds(*value)) bad_value(key, format_duration(*value), cure_for(range));
  }

  void text(std::string_view key, std::string_view value, std::size_t max_bytes) const {
    const std::string why = fault_in_text(value, max_bytes);
    if (!why.empty()) bad_value(key, excerpt(value), why);
  }

  template <typename Enum>
  void keyword(std::string_view key, Enum value, std::span<const std::string_view> words) const {
    if (static_cast<std::size_t>(value) >= words.size()) {
      bad_value(key, std::to_string(static_cast<int>(value)), "use " + list_words(words, "or"));
    }
  }

  /// The keys that the top level and an entry have in common.
  template <typename Settings>
  void tuning(const Settings& settings) const {
    keyword("wait", std::optional(settings.wait).value_or(WaitMode{}), schema::wait_modes);
    duration("max_spin", settings.max_spin, schema::max_spin);
    number("budget", settings.budget, schema::budget);
    number("ack_batch", settings.ack_batch, schema::ack_batch);
    if (const Moderation moderation = settings.moderation.value_or(Moderation{});
        moderation != Moderation{}) {
      number("moderation.count", moderation.count, schema::moderation_count);
      // Clamped so that the change of unit cannot overflow.
      const std::chrono::microseconds year = std::chrono::years(1);
      duration("moderation.period", std::clamp(moderation.period, -year, year),
               schema::moderation_period);
    }
  }

 private:
  void bad_value(std::string_view key, const std::string& value, const std::string& cure) const {
    fault(key, fmt::format("{} is {}: {}", key, value, cure));
  }

  const Config& config_;
  std::optional<std::size_t> entry_;
  Faults& faults_;
};

void check_contradictions(const CoreConfig& entry, const Checker& check) {
  if (!entry.cpus.empty()) {
    const auto beside_cpus = [&](std::string_view key, const std::string& value) {
      check.fault(key, fmt::format("'{0}: {1}' contradicts 'cpus: {2}': either name the CPUs, or "
                                   "let cqrt pick them by '{0}'",
                                   key, value, format_cpu_list(entry.cpus)));
    };
    if (entry.count) beside_cpus("count", std::to_string(*entry.count));
    if (entry.numa) beside_cpus("numa", std::to_string(*entry.numa));
    if (!entry.near.empty()) beside_cpus("near", printable(entry.near));
  } else if (entry.numa && !entry.near.empty()) {
    check.fault("near", fmt::format("'near: {}' contradicts 'numa: {}': keep one of them",
                                    printable(entry.near), *entry.numa));
  }
  if (entry.worker_cpus.empty()) return;
  if (entry.workers) {
    check.fault("workers",
                fmt::format("'workers: {}' contradicts 'worker_cpus: {}': keep one of them",
                            *entry.workers, format_cpu_list(entry.worker_cpus)));
  } else if (entry.pool == PoolMode::per_core && entry.worker_cpus.size() < cores_in(entry)) {
    check.fault("worker_cpus",
                fmt::format("'worker_cpus: {}' is too few for {} cores: name a CPU for each, or "
                            "add 'pool: shared'",
                            format_cpu_list(entry.worker_cpus), cores_in(entry)));
  }
}

/// Calls `visit` with the setting and the CPUs of every `cpus` and `worker_cpus`.
template <typename Visit>
void for_each_cpu_list(const Config& config, const Visit& visit) {
  for (std::size_t index = 0; index < config.cores.size(); ++index) {
    visit(Setting{index, "cpus"}, config.cores[index].cpus);
    visit(Setting{index, "worker_cpus"}, config.cores[index].worker_cpus);
  }
}

void check_cpus_named_once(const Config& config, Faults& faults) {
  std::map<unsigned, Setting> owners;
  for_each_cpu_list(config, [&](const Setting& setting, const std::vector<unsigned>& cpus) {
    std::map<Setting, std::vector<unsigned>> clashes;
    for (const unsigned cpu : cpus) {
      const auto [owner, first] = owners.try_emplace(cpu, setting);
      if (!first) clashes[owner->second].push_back(cpu);
    }
    for (const auto& [owner, twice] : clashes) {
      faults.add(config, setting,
                 fmt::format("{} is {}: {} would be used twice, here and by {}; name each CPU once",
                             setting.key, format_cpu_list(cpus), name_list("CPU", twice),
                             describe_place(config, owner)));
    }
  });
}

void check_device(const Topology& topology, std::string_view key, const std::string& name,
                  const Checker& check) {
  if (name.empty() || name == schema::soft_device || name == schema::soft_port ||
      !topology.lists_adapters || topology.find_adapter(name) != nullptr) {
    return;
  }
  const auto refuse = [&](const std::string& why) {
    check.fault(key, fmt::format("{} is {}: {}", key, excerpt(name), why));
  };
  const std::string_view device = affinity::split_port(name).device;
  std::vector<std::string_view> names;
  for (const affinity::Adapter& adapter : topology.adapters) {
    names.emplace_back(adapter.name);
    if (adapter.name != device) continue;
    std::vector<unsigned> ports;
    for (const affinity::Port& port : adapter.ports) ports.push_back(port.number);
    return refuse("that device has no such port; " +
                  (ports.empty() ? "ports count from 1" : "it has " + name_list("port", ports)));
  }
  refuse("no such RDMA device, or network interface of one; " +
         (names.empty()
              ? "the machine has none; leave the key out, or use 'soft', the software device"
              : "use " + list_words(names, "or")));
}

void check_node(const Topology& topology, unsigned numa, const Checker& check) {
  std::set<unsigned> usable;
  for (const affinity::Cpu& cpu : topology.cpus) {
    if (cpu.allowed) usable.insert(cpu.numa);
  }
  if (usable.contains(numa) || !schema::numa.holds(numa)) return;

  std::string why = "there is no such NUMA node";
  if (const auto cpus = topology.cpus_of_node(numa); !cpus.empty()) {
    why = fmt::format("that node has {}, but only {} may be used", name_list("CPU", cpus),
                      name_list("CPU", topology.allowed_cpus()));
  } else if (std::any_of(topology.nodes.begin(), topology.nodes.end(),
                         [numa](const auto& node) { return node.id == numa; })) {
    why = "that node has no CPUs";
  }
  check.fault("numa", fmt::format("numa is {}: {}; choose from {}", numa, why,
                                  name_list("node", {usable.begin(), usable.end()})));
}

void check_cpus_available(const Topology& topology, const Config& config, Faults& faults) {
  for_each_cpu_list(config, [&](const Setting& setting, const std::vector<unsigned>& cpus) {
    std::vector<unsigned> absent;
    std::vector<unsigned> forbidden;
    std::vector<unsigned> left_out;
    for (const unsigned id : cpus) {
      const affinity::Cpu* cpu = topology.find_cpu(id);
      if (cpu == nullptr) {
        absent.push_back(id);
      } else if (!cpu->allowed) {
        (cpu->left_out ? left_out : forbidden).push_back(id);
      }
    }
    const auto refuse = [&](const std::vector<unsigned>& which, std::string_view why) {
      if (which.empty()) return;
      faults.add(config, setting,
                 fmt::format("{} is {}: {} {} not available ({}); the allowed CPUs are {}",
                             setting.key, format_cpu_list(cpus), name_list("CPU", which),
                             which.size() == 1 ? "is" : "are", why,
                             format_cpu_list(topology.allowed_cpus())));
    };
    refuse(absent, "offline, or not in the machine");
    refuse(forbidden, "outside the process's affinity mask or cpuset");
    refuse(left_out, std::holds_alternative<AllowedCpus>(config.allowed_cpus)
                         ? "outside the process's affinity mask; 'allowed_cpus: cgroup' lifts that"
                         : "not in allowed_cpus");
  });
}

}  // namespace

std::size_t cores_in(const CoreConfig& entry) {
  return entry.cpus.empty() ? entry.count.value_or(1) : entry.cpus.size();
}

void validate(const Config& config, Faults& faults) {
  const Checker top(config, std::nullopt, faults);
  top.text("device", config.device, schema::max_name_bytes);
  top.tuning(config);
  top.keyword("log_level", config.log_level, schema::log_levels);
  top.duration("stall_limit", config.stall_limit, schema::stall_limit);
  top.duration("slow_limit", config.slow_limit, schema::slow_limit);
  top.text("stats_socket", config.stats_socket, schema::max_socket_bytes);
  if (const auto* source = std::get_if<AllowedCpus>(&config.allowed_cpus)) {
    top.keyword("allowed_cpus", *source, schema::cpu_sources);
  }
  if (config.all_cores && !config.cores.empty()) {
    top.fault("cores", "all_cores contradicts the entries in cores: keep one of them");
  }

  std::size_t threads = 0;
  for (std::size_t index = 0; index < config.cores.size(); ++index) {
    const CoreConfig& entry = config.cores[index];
    const Checker check(config, index, faults);
    check.text("group", entry.group, schema::max_name_bytes);
    check.text("near", entry.near, schema::max_name_bytes);
    check.number("numa", entry.numa, schema::numa);
    check.number("count", entry.count, schema::count);
    check.number("workers", entry.workers, schema::workers);
    check.number("vector", entry.vector, schema::vector);
    check.keyword("pool", entry.pool, schema::pool_modes);
    check.tuning(entry);
    check_contradictions(entry, check);
    const std::size_t workers = std::min(entry.workers.value_or(0), schema::workers.highest);
    threads += cores_in(entry) * (1 + workers) + entry.worker_cpus.size();
  }
  if (threads > schema::max_threads) {
    top.fault("cores", fmt::format("cores asks for {} threads: the most is {}", threads,
                                   schema::max_threads));
  }
  check_cpus_named_once(config, faults);
}

void validate_on(const Topology& topology, const Config& config, Faults& faults) {
  if (topology.allowed_cpus().empty()) {
    if (const auto* list = std::get_if<std::vector<unsigned>>(&config.allowed_cpus)) {
      faults.add(config, {std::nullopt, "allowed_cpus"},
                 fmt::format("allowed_cpus is {}: name some of {}, which the cgroup's cpuset holds",
                             list->empty() ? "empty" : format_cpu_list(*list),
                             name_list("CPU", topology.cpuset())));
      return;
    }
    faults.add({}, "no CPU of the machine is allowed: check the affinity mask and the cpuset");
    return;
  }
  check_device(topology, "device", config.device, Checker(config, std::nullopt, faults));
  for (std::size_t index = 0; index < config.cores.size(); ++index) {
    const CoreConfig& entry = config.cores[index];
    const Checker check(config, index, faults);
    check_device(topology, "near", entry.near, check);
    if (entry.numa) check_node(topology, *entry.numa, check);
  }
  check_cpus_available(topology, config, faults);
}

std::string cure_for(schema::NumberRange range) {
  return fmt::format("give a whole number from {} to {}", range.lowest, range.highest);
}

std::string cure_for(schema::DurationRange range) {
  return fmt::format("give a duration from {} to {}", format_duration(range.lowest),
                     format_duration(range.highest));
}

std::string fault_in_text(std::string_view text, std::size_t max_bytes) {
  if (text.size() > max_bytes) {
    return fmt::format("that is {} bytes long; use at most {}", text.size(), max_bytes);
  }
  return text.find('\0') == std::string_view::npos ? "" : "take the NUL character out";
}

}  // namespace cqrt::detail

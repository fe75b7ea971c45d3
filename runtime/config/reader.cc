#include "runtime/config/reader.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "affinity/sysfs_topology.h"
#include "runtime/base/errors.h"
#include "runtime/base/owned_fd.h"
#include "runtime/base/text.h"
#include "runtime/config/allowed_cpus.h"
#include "runtime/config/spelling.h"
#include "runtime/config/validate.h"
#include "runtime/config/yaml_fields.h"

namespace cqrt::detail {
namespace {

using Kind = YamlNode::Kind;

/// Turns a YAML tree into a Config, leaving out each value that is faulty.
class Reader {
 public:
  Reader(ConfigSource& source, Faults& faults, std::optional<unsigned> last_cpu)
      : source_(source), config_(source.as_read), faults_(faults), last_cpu_(last_cpu) {}

  void read(const YamlNode& root) {
    if (root.kind == Kind::empty || !is_map(root, "the config", "wait: adaptive")) return;
    const YamlFields fields(root, schema::top_keys, faults_);
    remember(fields, std::nullopt);
    static_cast<void>(fields.number(
        "version", {schema::version, schema::version},
        fmt::format("unknown version; this cqrt reads 'version: {}'", schema::version)));
    config_.device = device(fields, "device");
    read_tuning(fields, config_);
    config_.log_level = log_level(fields).value_or(config_.log_level);
    config_.stall_limit =
        fields.is_off("stall_limit")
            ? std::chrono::nanoseconds{}
            : fields.duration("stall_limit", schema::stall_limit).value_or(config_.stall_limit);
    if (!fields.is_off("slow_limit")) {
      config_.slow_limit =
          fields.duration("slow_limit", schema::slow_limit).value_or(config_.slow_limit);
    }
    if (!fields.is_off("stats_socket")) {
      config_.stats_socket = fields.text("stats_socket", schema::max_socket_bytes);
    }
    read_allowed_cpus(fields);
    read_cores(fields);
  }

 private:
  bool is_map(const YamlNode& node, std::string_view what, std::string_view example) {
    if (node.kind != Kind::map) {
      faults_.add(node.position, fmt::format("{} is {}: it must hold keys and values, like '{}'",
                                             what, describe_value(node), example));
    }
    return node.kind == Kind::map;
  }

  void remember(const YamlFields& fields, std::optional<std::size_t> entry) {
    for (const auto& [key, value] : fields.all()) source_.positions[{entry, key}] = value->position;
  }

  /// `soft` is a keyword, in any case. The names of real devices are the kernel's.
  static std::string device(const YamlFields& fields, std::string_view key) {
    return fields.is_word(key, schema::soft_device) ? std::string(schema::soft_device)
                                                    : fields.text(key, schema::max_name_bytes);
  }

  static std::optional<LogLevel> log_level(const YamlFields& fields) {
    if (fields.is_off("log_level")) return LogLevel::off;
    if (fields.is_word("log_level", "warn")) return LogLevel::warning;
    return fields.keyword<LogLevel>("log_level", schema::log_levels);
  }

  /// The keys that the top level and an entry have in common.
  template <typename Settings>
  void read_tuning(const YamlFields& fields, Settings& settings) {
    const auto assign = [](auto& setting, const auto& value) {
      if (value) setting = *value;
    };
    assign(settings.wait, fields.keyword<WaitMode>("wait", schema::wait_modes));
    assign(settings.max_spin, fields.duration("max_spin", schema::max_spin));
    assign(settings.budget, fields.number("budget", schema::budget));
    assign(settings.ack_batch, fields.number("ack_batch", schema::ack_batch));
    settings.moderation = moderation(fields);
  }

  std::optional<Moderation> moderation(const YamlFields& parent) {
    if (parent.is_off("moderation")) return Moderation{};
    const YamlNode* node = parent.find("moderation");
    constexpr std::string_view example = "{count: 16, period: 50us}";
    if (node == nullptr || !is_map(*node, "moderation", example)) return {};

    const YamlFields fields(*node, schema::moderation_keys, faults_);
    const auto count = fields.number("count", schema::moderation_count);
    const auto period = fields.duration("period", schema::moderation_period);
    if (fields.all().size() == 1) {
      faults_.add(node->position, fmt::format("moderation has only '{}': give both, like {}",
                                              fields.all().begin()->first, example));
    }
    if (!period) return {};
    const auto microseconds = std::chrono::floor<std::chrono::microseconds>(*period);
    if (microseconds != *period) {
      fields.refuse("period", *fields.find("period"),
                    "adapters count whole microseconds; round it");
    }
    return count ? std::optional(Moderation{*count, microseconds}) : std::nullopt;
  }

  void read_allowed_cpus(const YamlFields& fields) {
    constexpr std::string_view key = "allowed_cpus";
    const YamlNode* value = fields.find(key);
    if (value == nullptr || fields.is_word(key, "mask")) return;
    if (fields.is_word(key, "cgroup")) {
      config_.allowed_cpus = AllowedCpus::cgroup;
    } else if (const std::string_view text = trim(value->text);
               text.size() > 1 && text.find_first_of("0123456789") == std::string_view::npos) {
      fields.refuse(key, *value, "use mask, cgroup, or a list of CPUs like 2-3,8");
    } else if (auto cpus = fields.cpus(key, last_cpu_); !cpus.empty()) {
      config_.allowed_cpus = std::move(cpus);
    }
  }

  void read_cores(const YamlFields& fields) {
    const YamlNode* cores = fields.find("cores");
    if (cores == nullptr) return;
    if (fields.is_word("cores", "all")) {
      config_.all_cores = true;
    } else if (cores->kind == Kind::list) {
      read_entries(*cores);
    } else if (cores->kind == Kind::map) {
      fields.refuse("cores", *cores, "it takes a list; start each entry with '- '");
    } else {
      fields.refuse("cores", *cores, cure_for_bare_cores(trim(cores->text)));
    }
  }

  static std::string cure_for_bare_cores(std::string_view text) {
    if (text.size() > 32 || text.find_first_not_of("0123456789-, ") != std::string_view::npos) {
      return "write 'cores: all', or a list of entries like 'cores: [{count: 2}]'";
    }
    if (text.find_first_not_of("0123456789") != std::string_view::npos) {
      return fmt::format("for a core on each of those CPUs write 'cores: [{{cpus: \"{}\"}}]'",
                         text);
    }
    return fmt::format(
        "that is ambiguous; write 'cores: [{{count: {0}}}]' for that many cores, or "
        "'cores: [{{cpus: {0}}}]' for one core on CPU {0}",
        text);
  }

  void read_entries(const YamlNode& list) {
    std::size_t threads = 0;
    for (const auto& item : list.children) {
      if (!is_map(*item, "an entry under cores", "- cpus: 2-3")) continue;
      const CoreConfig& entry = read_entry(*item);
      // Stop early, since each short line can name thousands of CPUs. Validation then refuses it.
      threads += std::max<std::size_t>(entry.cpus.size(), 1) + entry.worker_cpus.size();
      if (threads > schema::max_threads) return;
    }
  }

  const CoreConfig& read_entry(const YamlNode& map) {
    const YamlFields fields(map, schema::entry_keys, faults_);
    remember(fields, config_.cores.size());
    CoreConfig& entry = config_.cores.emplace_back(CoreConfig{
        .group = fields.text("group", schema::max_name_bytes),
        .cpus = fields.cpus("cpus", last_cpu_),
        .numa = fields.number("numa", schema::numa),
        .near = device(fields, "near"),
        .count = fields.number("count", schema::count),
        .workers = fields.number("workers", schema::workers),
        .worker_cpus = fields.cpus("worker_cpus", last_cpu_),
        .pool = fields.keyword<PoolMode>("pool", schema::pool_modes).value_or(PoolMode::per_core),
        .vector = fields.number("vector", schema::vector),
    });
    read_tuning(fields, entry);
    return entry;
  }

  ConfigSource& source_;
  Config& config_;
  Faults& faults_;
  std::optional<unsigned> last_cpu_;
};

std::optional<unsigned> last_cpu_of(const affinity::Topology* machine) {
  if (machine != nullptr) return machine->cpus.back().id;
  const std::vector<unsigned> online = affinity::read_online_cpus();
  return online.empty() ? std::nullopt : std::optional(online.back());
}

const YamlNode* find_section(const YamlNode& root, std::string_view section, Faults& faults) {
  const std::string wanted = usual_spelling(section);
  std::vector<std::string_view> names;
  if (root.kind == Kind::map) {
    for (const auto [key, value] : fields_of(root, faults, wanted)) {
      if (usual_spelling(key->text) == wanted) return value;
      if (names.size() < 20) names.push_back(std::string_view(key->text).substr(0, 64));
    }
  }
  faults.add(root.position,
             fmt::format("there is no section {}: add it as a top-level key{}", excerpt(section),
                         names.empty() ? "" : ", beside " + list_words(names, "and")));
  return nullptr;
}

}  // namespace

ConfigText read_config_file(const std::string& path) {
  const auto failure = [&](const char* call, int error) {
    return call_failed("config file " + quote(path), call, error,
                       "give the path of a YAML file that this user may read");
  };
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) throw failure("open", errno);
  const OwnedFd closed_at_return(fd, "open");

  ConfigText text{.name = path, .yaml = {}};
  std::array<char, 4096> block{};
  while (text.yaml.size() <= schema::max_file_bytes) {
    const ssize_t count = read(fd, block.data(), block.size());
    if (count == 0) break;
    if (count > 0) text.yaml.append(block.data(), static_cast<std::size_t>(count));
    if (count < 0 && errno != EINTR) throw failure("read", errno);
  }
  return text;
}

Config read_config(const ConfigText& text, std::string_view section,
                   const affinity::Topology* machine) {
  Faults faults(text.name);
  const auto source = std::make_shared<ConfigSource>(ConfigSource{.name = text.name});
  if (const auto document = parse_yaml(text.yaml, faults)) {
    const YamlNode* root =
        section.empty() ? document.get() : find_section(*document, section, faults);
    if (root != nullptr) Reader(*source, faults, last_cpu_of(machine)).read(*root);
  }
  Config config = source->as_read;
  config.source = source;
  validate(config, faults);
  if (machine != nullptr) validate_on(with_allowed_cpus(*machine, config), config, faults);
  faults.throw_if_any();
  return config;
}

}  // namespace cqrt::detail

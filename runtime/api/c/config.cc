// The cqrt_config_ calls.

#include <chrono>
#include <span>
#include <utility>
#include <vector>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/handles.h"

using namespace cqrt;
using namespace cqrt::detail::c;

namespace {

using std::chrono::nanoseconds;

template <typename Enum>
constexpr bool same(int in_c, Enum in_cpp) {
  return in_c == static_cast<int>(in_cpp);
}
static_assert(same(CQRT_WAIT_ADAPTIVE, WaitMode::adaptive) &&
              same(CQRT_WAIT_EVENT, WaitMode::event) && same(CQRT_WAIT_BUSY, WaitMode::busy));
static_assert(same(CQRT_POOL_PER_CORE, PoolMode::per_core) &&
              same(CQRT_POOL_SHARED, PoolMode::shared));
static_assert(same(CQRT_LOG_TRACE, LogLevel::trace) && same(CQRT_LOG_DEBUG, LogLevel::debug) &&
              same(CQRT_LOG_INFO, LogLevel::info) && same(CQRT_LOG_WARNING, LogLevel::warning) &&
              same(CQRT_LOG_ERROR, LogLevel::error) && same(CQRT_LOG_OFF, LogLevel::off));

template <typename Choice>
std::optional<Choice> read_choice(const cqrt_optional& field, Choice last, const char* name) {
  if (field.is_set == 0) return std::nullopt;
  return static_cast<Choice>(at_most(field.value, static_cast<std::uint64_t>(last), name));
}

std::optional<nanoseconds> read_time(const cqrt_optional& field, const char* name) {
  if (field.is_set == 0) return std::nullopt;
  return nanoseconds(at_most(field.value, nanoseconds::max().count(), name));
}

template <typename Struct>
std::optional<Moderation> read_moderation(const Struct& from, std::optional<Moderation> now) {
  const auto count = read_unsigned(from.moderation_count, "moderation_count");
  const auto period = read_unsigned(from.moderation_period_us, "moderation_period_us");
  if (!count && !period) return now;
  Moderation moderation = now.value_or(Moderation{});
  if (count) moderation.count = *count;
  if (period) moderation.period = std::chrono::microseconds(*period);
  return moderation;
}

std::vector<unsigned> read_cpus(const unsigned* cpus, std::size_t count, const char* name) {
  if (count == 0) return {};
  const std::span list(required(cpus, name), count);
  return {list.begin(), list.end()};
}

template <typename Value>
cqrt_optional field_of(Value value) {
  return {1, static_cast<std::uint64_t>(value)};
}

cqrt_optional field_of(nanoseconds time) { return field_of(time.count()); }

template <typename Value>
cqrt_optional field_of(const std::optional<Value>& value) {
  return value ? field_of(*value) : cqrt_optional{};
}

cqrt_optional count_of(const std::optional<Moderation>& moderation) {
  return moderation ? field_of(moderation->count) : cqrt_optional{};
}

cqrt_optional period_of(const std::optional<Moderation>& moderation) {
  return moderation ? field_of(moderation->period.count()) : cqrt_optional{};
}

Config with_settings(Config config, const cqrt_settings& from) {
  if (from.device != nullptr) config.device = from.device;
  if (from.stats_socket != nullptr) config.stats_socket = from.stats_socket;
  config.wait = read_choice(from.wait, WaitMode::busy, "wait").value_or(config.wait);
  config.max_spin = read_time(from.max_spin_ns, "max_spin_ns").value_or(config.max_spin);
  config.budget = read_unsigned(from.budget, "budget").value_or(config.budget);
  config.ack_batch = read_unsigned(from.ack_batch, "ack_batch").value_or(config.ack_batch);
  config.log_level =
      read_choice(from.log_level, LogLevel::off, "log_level").value_or(config.log_level);
  config.all_cores = read_choice(from.all_cores, true, "all_cores").value_or(config.all_cores);
  config.moderation = read_moderation(from, config.moderation);
  config.stall_limit =
      read_time(from.stall_limit_ns, "stall_limit_ns").value_or(config.stall_limit);
  config.slow_limit = read_time(from.slow_limit_ns, "slow_limit_ns").value_or(config.slow_limit);
  return config;
}

CoreConfig read_entry(const cqrt_core_entry& from) {
  return {.group = text_or_empty(from.group),
          .cpus = read_cpus(from.cpus, from.cpu_count, "cpus"),
          .numa = read_unsigned(from.numa, "numa"),
          .near = text_or_empty(from.near),
          .count = read_unsigned(from.count, "count"),
          .workers = read_unsigned(from.workers, "workers"),
          .worker_cpus = read_cpus(from.worker_cpus, from.worker_cpu_count, "worker_cpus"),
          .pool = read_choice(from.pool, PoolMode::shared, "pool").value_or(PoolMode::per_core),
          .wait = read_choice(from.wait, WaitMode::busy, "wait"),
          .max_spin = read_time(from.max_spin_ns, "max_spin_ns"),
          .budget = read_unsigned(from.budget, "budget"),
          .ack_batch = read_unsigned(from.ack_batch, "ack_batch"),
          .vector = read_unsigned(from.vector, "vector"),
          .moderation = read_moderation(from, std::nullopt)};
}

}  // namespace

int cqrt_config_create(cqrt_config** config) {
  return make_handle(__func__, config, "config", [] { return new cqrt_config{}; });
}

int cqrt_config_load(const char* path, const char* section, cqrt_config** config) {
  return make_handle(__func__, config, "config", [&] {
    return new cqrt_config{Config::load(required(path, "path"), text_or_empty(section))};
  });
}

int cqrt_config_parse(const char* yaml, const char* section, cqrt_config** config) {
  return make_handle(__func__, config, "config", [&] {
    return new cqrt_config{Config::parse(required(yaml, "yaml"), text_or_empty(section))};
  });
}

void cqrt_config_destroy(cqrt_config* config) { delete config; }

int cqrt_config_set(cqrt_config* config, const cqrt_settings* settings) {
  return guarded(__func__, [&] {
    Config& changed = required(config, "config")->config;
    changed = with_settings(changed, read_struct(required(settings, "settings"), "settings"));
    return 0;
  });
}

int cqrt_config_add_entry(cqrt_config* config, const cqrt_core_entry* entry) {
  return guarded(__func__, [&] {
    required(config, "config")
        ->config.cores.push_back(read_entry(read_struct(required(entry, "entry"), "entry")));
    return 0;
  });
}

void cqrt_config_clear_entries(cqrt_config* config) {
  if (config != nullptr) config->config.cores.clear();
}

int cqrt_config_get(const cqrt_config* config, cqrt_settings* settings) {
  return guarded(__func__, [&] {
    const Config& from = required(config, "config")->config;
    return write_struct({.struct_size = 0,
                         .device = from.device.c_str(),
                         .wait = field_of(from.wait),
                         .max_spin_ns = field_of(from.max_spin),
                         .budget = field_of(from.budget),
                         .ack_batch = field_of(from.ack_batch),
                         .log_level = field_of(from.log_level),
                         .all_cores = field_of(from.all_cores),
                         .moderation_count = count_of(from.moderation),
                         .moderation_period_us = period_of(from.moderation),
                         .stall_limit_ns = field_of(from.stall_limit),
                         .stats_socket = from.stats_socket.c_str(),
                         .slow_limit_ns = field_of(from.slow_limit)},
                        settings, "settings");
  });
}

size_t cqrt_config_entry_count(const cqrt_config* config) {
  return config != nullptr ? config->config.cores.size() : 0;
}

int cqrt_config_get_entry(const cqrt_config* config, size_t index, cqrt_core_entry* entry) {
  return guarded(__func__, [&] {
    const auto& entries = required(config, "config")->config.cores;
    const CoreConfig& from = entries[index_below(index, entries.size(), "index")];
    return write_struct({.struct_size = 0,
                         .group = from.group.c_str(),
                         .cpus = from.cpus.data(),
                         .cpu_count = from.cpus.size(),
                         .numa = field_of(from.numa),
                         .near = from.near.c_str(),
                         .count = field_of(from.count),
                         .workers = field_of(from.workers),
                         .worker_cpus = from.worker_cpus.data(),
                         .worker_cpu_count = from.worker_cpus.size(),
                         .pool = field_of(from.pool),
                         .wait = field_of(from.wait),
                         .max_spin_ns = field_of(from.max_spin),
                         .budget = field_of(from.budget),
                         .ack_batch = field_of(from.ack_batch),
                         .vector = field_of(from.vector),
                         .moderation_count = count_of(from.moderation),
                         .moderation_period_us = period_of(from.moderation)},
                        entry, "entry");
  });
}

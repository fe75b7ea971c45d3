// The JSON of `cqrt plan` and `cqrt doctor`. Its fields are a promised format: add to them, and
// change none. A value that is unknown or absent is null.
//
// `cqrt plan`:
//
//   cores[]       `cpu`, `numa`, `group` and `wait` say where the core is and how it waits.
//                 `workers` has the CPUs of its pool, which cores with the same `pool` number
//                 share. `max_spin_ns`, `budget`, `ack_batch` and `moderation` (`count` and
//                 `period_us`) are its settings. `device` is the one that it was placed near,
//                 `vector` is its completion vector there, and `vectors` has its vector on each
//                 device in use.
//   log_level     This, `stall_limit_ns`, `slow_limit_ns` and `stats_socket` are the config's.
//   allowed_cpus  This and `cpu_quota` are what was available to the plan.
//   claims[]      The CPUs that other runtimes use: `cpu`, `thread` (core or worker), and `pid`,
//                 which is null for a process in another container.
//   warnings      A list of sentences.
//
// `cqrt doctor`:
//
//   ok            Whether no check has failed.
//   checks[]      An item for each device, port or file that a check looked at. `name` is devices,
//                 provider, ports, device-files, locked-memory, open-files, numa, irq-affinity,
//                 cpu-quota, governor or plan. `status` is ok, warning, failed, or skipped if the
//                 machine does not provide the information. `detail` says what was found, and
//                 `cure` how to mend it. An item of `provider` also has `device`, and `provider`,
//                 which names its row of traits.

#include "cli/json_output.h"

#include <nlohmann/json.hpp>

#include "runtime/config/schema.h"

namespace cqrt::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string print(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json core_as_json(const PlanReport& report, std::size_t index) {
  const detail::CorePlan& core = report.plan.cores[index];
  Json vector = core.vector ? Json(*core.vector) : Json();
  Json vectors = Json::object();
  for (const DeviceVectors& each : report.vectors) {
    vectors[each.device] = each.chosen[index];
    if (core.device.empty() ? vector.is_null() : each.device == core.device) {
      vector = each.chosen[index];
    }
  }
  Json moderation;
  if (core.moderation) {
    moderation = {{"count", core.moderation->count},
                  {"period_us", core.moderation->period.count()}};
  }
  return {
      {"cpu", core.cpu},
      {"numa", core.numa},
      {"group", core.group},
      {"wait", detail::schema::wait_modes[static_cast<std::size_t>(core.wait)]},
      {"workers", core.workers},
      {"pool", core.pool},
      {"max_spin_ns", core.max_spin.count()},
      {"budget", core.budget},
      {"ack_batch", core.ack_batch},
      {"moderation", moderation},
      {"device", text_or_null(core.device)},
      {"vector", vector},
      {"vectors", vectors},
  };
}

}  // namespace

std::string plan_as_json(const PlanReport& report) {
  Json cores = Json::array();
  for (std::size_t index = 0; index < report.plan.cores.size(); ++index) {
    cores.push_back(core_as_json(report, index));
  }
  Json claims = Json::array();
  for (const affinity::Claim& claim : report.topology.claims) {
    claims.push_back({{"cpu", claim.cpu},
                      {"thread", claim.for_worker ? "worker" : "core"},
                      {"pid", claim.process ? Json(*claim.process) : Json()}});
  }
  const Config& config = report.config;
  return print({
      {"cores", cores},
      {"log_level", detail::schema::log_levels[static_cast<std::size_t>(config.log_level)]},
      {"stall_limit_ns", config.stall_limit.count()},
      {"slow_limit_ns", config.slow_limit.count()},
      {"stats_socket", text_or_null(config.stats_socket)},
      {"allowed_cpus", report.topology.allowed_cpus()},
      {"cpu_quota", report.topology.quota ? Json(*report.topology.quota) : Json()},
      {"claims", claims},
      {"warnings", report.plan.warnings},
  });
}

std::string findings_as_json(const std::vector<Finding>& findings) {
  Json checks = Json::array();
  for (const Finding& finding : findings) {
    checks.push_back({
        {"name", finding.check},
        {"status", name_of(finding.status)},
        {"detail", finding.detail},
        {"cure", text_or_null(finding.cure)},
    });
    if (finding.check == "provider") {
      checks.back()["device"] = text_or_null(finding.device);
      checks.back()["provider"] = text_or_null(finding.provider);
    }
  }
  return print({{"ok", !has_failure(findings)}, {"checks", checks}});
}

}  // namespace cqrt::cli

#include "cli/soak/command.h"

#include <cqrt/error.h>
#include <cqrt/testing.h>
#include <infiniband/verbs.h>

#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <memory>
#include <nlohmann/json.hpp>
#include <random>

#include "cli/soak/soak.h"
#include "runtime/base/text.h"
#include "runtime/device/open.h"

namespace cqrt::cli {
namespace {

// On the software device an episode mostly waits for wake-ups, so it takes more to fill the CPUs.
constexpr unsigned drivers_on_soft = 16;
constexpr unsigned longest_burst_on_soft = 8192;
constexpr double most_seconds = 1e9;

struct Arguments {
  std::string device;
  std::string like;
  std::string config;
  std::optional<unsigned> gid_index;
  double seconds = 10;
  std::optional<unsigned> seed;
  bool json = false;
};

/// Chosen once, so that a link which comes or goes does not move the run to another device.
std::string default_device_or_soft() {
  if (!detail::list_devices().empty()) return ibv_get_device_name(testing::open_device("")->device);
  std::cerr << "cqrt: there is no RDMA device, so this uses the software device\n";
  return "soft";
}

void check_like(const Arguments& arguments) {
  if (!arguments.device.empty() && arguments.device != "soft") {
    throw UsageError("--like runs on the software device, so it cannot go with --device " +
                     detail::quote(arguments.device) + "; leave one of them out");
  }
  try {
    (void)testing::SoftOptions::like(arguments.like);
  } catch (const Error& error) {
    throw UsageError(std::string("--like: ") + error.what());
  }
}

soak::Options options_from(const Arguments& arguments) {
  if (!(arguments.seconds > 0 && arguments.seconds <= most_seconds)) {
    throw UsageError("--seconds must be more than 0 and at most 1e9");
  }
  if (!arguments.like.empty()) check_like(arguments);
  soak::Options options{.device = arguments.like.empty() ? arguments.device : "soft",
                        .like = arguments.like,
                        .gid_index = arguments.gid_index,
                        .seed = arguments.seed ? *arguments.seed : std::random_device()(),
                        .duration = std::chrono::duration<double>(arguments.seconds)};
  try {
    if (!arguments.config.empty()) options.config = Config::load(arguments.config);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  options.reconfigures = !options.config;
  if (options.device.empty() && options.config) options.device = options.config->device;
  if (options.device.empty()) options.device = default_device_or_soft();
  if (options.device == "soft:1") options.device = "soft";
  if (options.device == "soft") {
    options.drivers = drivers_on_soft;
    options.longest_burst = longest_burst_on_soft;
  }
  // At once, so that a long run need not end before its failure is known.
  options.on_violation = [](const std::string& message) {
    std::cerr << "cqrt: " + detail::printable(message) + '\n';
  };
  return options;
}

void print(const soak::Options& options, const soak::Report& report, bool as_json) {
  nlohmann::ordered_json fields{
      {"device", options.device}, {"seed", options.seed}, {"seconds", report.seconds}};
  if (!options.like.empty()) fields["like"] = options.like;
  for (std::size_t index = 0; index < soak::count_names.size(); ++index) {
    fields[std::string(soak::count_names.at(index))] = report.counts.at(index);
  }
  for (std::size_t index = 0; index < soak::fault_names.size(); ++index) {
    fields["with_" + std::string(soak::fault_names.at(index))] = report.episodes_by_fault.at(index);
  }
  for (std::size_t recall = 0; recall < soak::recall_names.size(); ++recall) {
    for (std::size_t absence = 0; absence < soak::absence_names.size(); ++absence) {
      fields[soak::recall_field(recall, absence)] = report.recalls.at(recall).at(absence);
    }
  }
  if (const auto seconds = report.seconds_to_first_violation) {
    fields["seconds_to_first_violation"] = *seconds;
  }
  fields["resident_kib_after_warm_up"] = report.resident_kib_after_warm_up;
  fields["resident_kib_at_end"] = report.resident_kib_at_end;
  fields["passed"] = report.passed();
  if (as_json) {
    fields["violations"] = report.messages;
    std::cout << fields.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
    return;
  }
  for (const auto& [name, value] : fields.items()) {
    std::cout << std::left << std::setw(28) << name
              << (value.is_string() ? detail::printable(value.get<std::string>()) : value.dump())
              << '\n';
  }
}

int run(const Arguments& arguments) {
  const soak::Options options = options_from(arguments);
  // Now, so that it is known after a crash too.
  std::cerr << "cqrt: soaking " << detail::quote(options.device)
            << (options.like.empty() ? "" : " like " + options.like) << " for " << arguments.seconds
            << " s with --seed " << options.seed << '\n';
  const soak::Report report = soak::run(options);
  print(options, report, arguments.json);
  std::cout.flush();
  if (report[soak::Count::hangs] != 0) std::_Exit(exit_failed);  // Its threads are still there.
  return report.passed() ? exit_done : exit_failed;
}

}  // namespace

Command soak_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "soak",
      .summary = "Run random traffic, teardowns and faults, and check every guarantee",
      .examples =
          "  cqrt soak --device mlx5_0 --seconds 600\n"
          "  cqrt soak --config daemon.yaml --json\n"
          "  cqrt soak --device soft --seed 7\n"
          "  cqrt soak --like efa",
      .options =
          {
              {"--device", "NAME", "The device; else the config's, an active one, or 'soft'",
               &arguments->device},
              {"--like", "NAME", "Have 'soft' imitate this provider, such as mlx5, efa or siw",
               &arguments->like},
              {"--gid-index", "N", "The GID to connect through; else one is found",
               &arguments->gid_index},
              {"--config", "FILE",
               "Use these cores and settings; else a few cores, and ever new settings",
               &arguments->config},
              {"--seconds", "S", "How long to run (10)", &arguments->seconds},
              {"--seed", "N", "Repeat the steps of an earlier run", &arguments->seed},
              {"--json", "", "Print one JSON object", &arguments->json},
          },
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cqrt::cli

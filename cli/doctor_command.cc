#include "cli/doctor_command.h"

#include <cqrt/error.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <iostream>
#include <memory>

#include "cli/checks.h"
#include "cli/json_output.h"
#include "runtime/base/text.h"
#include "runtime/device/open.h"

namespace cqrt::cli {
namespace {

struct DoctorArguments {
  PlanRequest request;
  bool json = false;
};

std::uint64_t soft_limit(int resource) {
  rlimit limit{};
  const bool limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return limited ? limit.rlim_cur : System::unlimited;
}

std::string open_fault(const std::string& device) {
  try {
    detail::open_device(device);
    return {};
  } catch (const Error& error) {
    return fmt::format("{} cannot be opened: {}", device, error.code().message());
  }
}

const detail::Provider* provider_of(const std::string& device) {
  try {
    return &detail::Provider::of(detail::open_device(device).context.get());
  } catch (const Error&) {
    return nullptr;  // The devices check says why.
  }
}

std::string findings_as_text(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("{:8} {:14} {}\n", name_of(finding.status), finding.check,
                        detail::printable(finding.detail));
    if (!finding.cure.empty()) {
      text += fmt::format("{:23} cure: {}\n", "", detail::printable(finding.cure));
    }
  }
  return text;
}

int run(const DoctorArguments& arguments) {
  const System system{.locked_bytes = soft_limit(RLIMIT_MEMLOCK),
                      .open_files = soft_limit(RLIMIT_NOFILE),
                      .open_fault = open_fault,
                      .provider = provider_of};
  // The daemon in question may be running, and its own claims would move its plan elsewhere.
  const PlanReport report = make_report(arguments.request, Claims::ignored);
  const std::vector<Finding> findings = run_checks(report, system);
  std::cout << (arguments.json ? findings_as_json(findings) : findings_as_text(findings));
  if (has_failure(findings)) throw std::runtime_error("a check failed; its cure is in the report");
  return exit_done;
}

}  // namespace

Command doctor_command() {
  const auto arguments = std::make_shared<DoctorArguments>();
  std::vector<Option> options = arguments->request.config_options();
  options.push_back({"--json", "", "Print one JSON object", &arguments->json});
  return {
      .name = "doctor",
      .summary = "Check the machine for what usually goes wrong, and change nothing",
      .examples =
          "  cqrt doctor\n"
          "  cqrt doctor --config daemon.yaml --json",
      .options = options,
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cqrt::cli

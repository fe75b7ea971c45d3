#include "cli/plan_command.h"

#include <iostream>
#include <memory>

#include "cli/hwloc_variables.h"
#include "cli/json_output.h"
#include "cli/plan_report.h"
#include "cli/plan_tree.h"

namespace cqrt::cli {
namespace {

struct PlanArguments {
  PlanRequest request;
  bool json = false;
};

int run(const PlanArguments& arguments) {
  if (!arguments.request.topology.empty()) forget_hwloc_variables();
  const PlanReport report = make_report(arguments.request, Claims::avoided);
  std::cout << (arguments.json ? plan_as_json(report) : draw_plan(report)) << std::flush;
  for (const std::string& warning : report.plan.warnings) {
    std::cerr << "cqrt: warning: " << warning << '\n';
  }
  return exit_done;
}

}  // namespace

Command plan_command() {
  const auto arguments = std::make_shared<PlanArguments>();
  std::vector<Option> options = arguments->request.config_options();
  options.push_back({"--topology", "XML_FILE|SYNTHETIC",
                     "Plan for another machine: lstopo's XML, or an hwloc synthetic description",
                     &arguments->request.topology});
  options.push_back({"--json", "", "Print one JSON object", &arguments->json});
  return {
      .name = "plan",
      .summary = "Show where every thread would go, without starting any",
      .examples =
          "  cqrt plan --config configs/laptop.yaml\n"
          "  cqrt plan --config daemon.yaml --section cqrt --json\n"
          "  cqrt plan --config daemon.yaml --topology server.xml  # from `lstopo server.xml`\n"
          "  cqrt plan --topology 'package:2 numa:1 l3:1 core:8 pu:2'",
      .options = options,
      .run = [arguments] { return run(*arguments); },
  };
}

}  // namespace cqrt::cli

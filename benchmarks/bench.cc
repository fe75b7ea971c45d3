#include "benchmarks/bench.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ostream>
#include <sstream>
#include <stdexcept>
#include <system_error>

#include "benchmarks/output/files.h"
#include "benchmarks/output/grid.h"
#include "benchmarks/output/json.h"
#include "benchmarks/output/terminal.h"
#include "benchmarks/selection.h"
#include "benchmarks/targets.h"
#include "runtime/base/text.h"

namespace cqrt::bench {
namespace {

constexpr int done = 0;
constexpr int failed = 1;
constexpr int bad_usage = 2;

/// One row of a scenario's table, while its repeats come in.
struct Row {
  const Case* chosen_case = nullptr;
  std::string subject{};
  std::vector<Sample> samples{};
  std::string skipped{};
  bool broken = false;
};

void say(const Console& console, const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    console.messages << "cqrt: " << detail::printable(line) << '\n';
  }
}

Config load_config(const Options& options) {
  Config config;
  if (!options.config_file.empty()) {
    config = Config::load(options.config_file, options.config_section);
  } else if (!options.config_section.empty()) {
    throw std::invalid_argument("--section needs --config FILE as well");
  }
  if (options.read_stats && config.stats_socket.empty()) {
    config.stats_socket = "/tmp/cqrt-bench-" + std::to_string(getpid()) + ".sock";
  }
  return config;
}

/// `thread-per-cq` and `cqrt-direct` need an fd for each CQ, and the usual soft limit is 1,024.
void allow_all_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

bool is_out_of_resources(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return true;
  const auto* system_error = dynamic_cast<const std::system_error*>(&error);
  const int code = system_error ? system_error->code().value() : 0;
  return code == ENOMEM || code == EMFILE || code == ENFILE || code == EAGAIN || code == ENOSPC;
}

void measure(const Scenario& scenario, const Trial& trial, Row& row) {
  try {
    row.samples.push_back(scenario.measure(trial));
  } catch (const Skip& skip) {
    row.skipped = skip.what();
  } catch (const std::exception& error) {
    // What fitted once and no longer does is a leak, not a limit.
    if (is_out_of_resources(error) && row.samples.empty()) {
      row.skipped = error.what();
    } else {
      row.samples.push_back({.faults = {.failed = 1, .first_failure = error.what()}});
      row.broken = true;
    }
  }
}

/// Each repeat goes through all rows before the next begins, so that a slow spell of the machine
/// falls on every subject. The order turns round each time, so that none always goes first.
Section run_scenario(const Choice& choice, const Selection& selection, const Options& options,
                     const Testbed& testbed, Progress& progress) {
  const Scenario& scenario = *choice.scenario;
  std::vector<Row> rows;
  for (const Case& chosen_case : choice.cases) {
    for (const std::string& subject : choice.subjects) rows.push_back({&chosen_case, subject});
  }
  const auto length = duration_cast<Duration>(std::chrono::duration<double>(selection.seconds));
  for (unsigned repeat = 0; repeat < selection.repeats; ++repeat) {
    for (std::size_t turn = 0; turn < rows.size(); ++turn) {
      Row& row = rows[repeat % 2 == 0 ? turn : rows.size() - 1 - turn];
      progress.begin_step(scenario.name + " " + row.chosen_case->name + " " + row.subject);
      if (row.broken || !row.skipped.empty()) continue;
      const Trial trial{
          testbed, row.subject,           row.chosen_case->name, row.chosen_case->value,
          length,  options.seed + repeat, options.patience,      options.read_stats};
      measure(scenario, trial, row);
    }
  }
  progress.clear();

  Section section{scenario.name, scenario.question, scenario.headline};
  for (const Row& row : rows) {
    section.results.push_back(Result::of(row.chosen_case->name, row.subject, row.samples));
    section.results.back().skipped = row.skipped;
  }
  return section;
}

Report run_selection(const Selection& selection, const Options& options, const Testbed& testbed,
                     const Console& console) {
  Report report{.device = testbed.device(),
                .device_note = testbed.device_note(),
                .machine = testbed.machine(),
                .seconds = selection.seconds,
                .repeats = selection.repeats,
                .seed = options.seed};
  if (!options.json) {
    print_heading(report, console.out);
  } else if (!report.device_note.empty()) {
    say(console, report.device_note);
  }

  std::size_t steps = 0;
  for (const Choice& choice : selection.choices) {
    steps += choice.cases.size() * choice.subjects.size() * selection.repeats;
  }
  Progress progress(console.show_progress ? &console.messages : nullptr, steps);
  for (const Choice& choice : selection.choices) {
    report.sections.push_back(run_scenario(choice, selection, options, testbed, progress));
    if (!options.json) print_section(report.sections.back(), console.out);
  }

  report.targets = judge_targets(report);
  if (options.json) {
    print_json(report, console.out);
  } else {
    print_targets(report, console.out);
  }
  return report;
}

bool report_faults(const Report& report, const Console& console) {
  bool any = false;
  for (const Section& section : report.sections) {
    for (const Result& result : section.results) {
      if (!result.faults.any()) continue;
      say(console, section.scenario + " " + result.case_name + " " + result.subject + ": " +
                       describe(result.faults));
      any = true;
    }
  }
  return any;
}

bool report_misses(const Report& report, const Console& console) {
  if (report.targets.empty()) {
    say(console, "--check had nothing to check: no target is about these cases and subjects");
    return true;
  }
  const auto tell_of = [&](Finding finding, const std::string& text) {
    const auto count =
        std::count_if(report.targets.begin(), report.targets.end(),
                      [finding](const Verdict& verdict) { return verdict.finding() == finding; });
    if (count == 0) return false;
    say(console, std::to_string(count) + " of " + std::to_string(report.targets.size()) + text);
    return true;
  };
  tell_of(Finding::unclear, " targets unclear, which is no failure; raise --repeats to decide");
  return tell_of(Finding::missed, " targets missed");
}

}  // namespace

int run(const Options& options, const Console& console) {
  std::optional<Testbed> testbed;
  try {
    testbed.emplace(options.device, options.gid_index, load_config(options));
  } catch (const std::exception& error) {
    say(console, error.what());
    return is_out_of_resources(error) ? failed : bad_usage;
  }
  return run(options, *testbed, console);
}

int run(const Options& options, const Testbed& testbed, const Console& console) {
  int status_on_error = bad_usage;
  try {
    const Selection selection = select(options, testbed.max_cores(), !testbed.is_soft());
    const ReportFiles files(options.report_file, options.plots_folder);
    for (const std::string& warning : selection.warnings) say(console, warning);

    status_on_error = failed;
    allow_all_open_files();
    const Report report = run_selection(selection, options, testbed, console);
    const bool faulty = report_faults(report, console);
    const bool missed = options.check && report_misses(report, console);
    files.write(report);
    return faulty || missed ? failed : done;
  } catch (const std::exception& error) {
    say(console, error.what());
    return status_on_error;
  }
}

}  // namespace cqrt::bench

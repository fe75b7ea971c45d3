#include <iostream>

#include "benchmarks/command_line/add_options.h"
#include "benchmarks/mpi/job.h"
#include "benchmarks/remote/hosts.h"
#include "runtime/base/text.h"

namespace cqrt::bench::mpi {
namespace {

struct Arguments {
  Options common{};
  remote::TestOptions test{};
  std::optional<double> timeout{};
  bool each_pair = false;
};

void add_flags(CLI::App& app, Arguments& arguments) {
  Options& common = arguments.common;
  const std::vector<command_line::Option> flags{
      {"test", "NAME", "Any of " + remote::list_tests(), &common.scenarios},
      {"-d,--device", "NAME", "Else the config's, or the first with an IP address", &common.device},
      {"--config", "FILE", "A YAML config, for the settings of the cores", &common.config_file},
      {"--section", "KEY", "Read only this top-level key of the file", &common.config_section},
      {"--repeats", "N", "Measurements to take the median of (1)", &common.repeats},
      {"--timeout", "S", "Give up when a peer is silent or traffic stands still for this long (10)",
       &arguments.timeout},
      {"--each-pair", "", "Also print a row for each pair of ranks", &arguments.each_pair},
      {"--json", "", "Print one JSON object", &common.json},
  };
  command_line::add_options(app, flags);
  command_line::add_options(app, flags_of(arguments.test));
}

/// Empty after --help.
std::optional<Job> read_job(const World& world, int argc, char** argv) {
  CLI::App app(
      "Measures RDMA between pairs of MPI ranks: each of the first half against one of the second.",
      "cqrt-mpi-bench");
  app.footer("Example:\n  mpirun -n 8 --map-by slot:PE=2 cqrt-mpi-bench write_bw --cores 2 -D 5");
  Arguments arguments;
  add_flags(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success&) {
    if (world.rank() == 0) std::cout << app.help();
    return std::nullopt;
  }
  Job job{.specs = plan_measurements(arguments.common, arguments.test),
          .site = remote::site_of(arguments.common, arguments.timeout),
          .device = arguments.common.device,
          .tos = arguments.test.tos,
          .json = arguments.common.json,
          .each_pair = arguments.each_pair};
  job.site.config.stats_socket.clear();  // The ranks of one host cannot share it.
  if (job.device.empty()) job.device = job.site.config.device;
  if (world.size() % 2 != 0) {
    throw command_line::UsageError("ranks work in pairs, and the job has " +
                                   std::to_string(world.size()) +
                                   "; start an even number with mpirun or srun");
  }
  return job;
}

void complain(const World& world, const std::exception& error) {
  std::cerr << "cqrt-mpi-bench: rank " + std::to_string(world.rank()) + ": " +
                   detail::printable(error.what()) + '\n';
}

int run_rank(World& world, int argc, char** argv) {
  std::optional<Job> job;
  std::exception_ptr fault;
  try {
    job = read_job(world, argc, argv);
  } catch (const std::exception&) {
    fault = std::current_exception();
  }
  try {
    // Most often every rank has the same complaint, so only the first makes it.
    const std::vector<int> faults = world.share<int>({fault ? 1 : 0});
    const auto first = std::find(faults.begin(), faults.end(), 1);
    if (first == faults.end()) return job ? run(world, *job) : command_line::exit_done;
    if (first - faults.begin() == world.rank()) std::rethrow_exception(fault);
  } catch (const std::exception& error) {
    complain(world, error);
    if (!fault) World::abort(command_line::exit_failed);
  }
  return command_line::exit_bad_usage;
}

}  // namespace
}  // namespace cqrt::bench::mpi

int main(int argc, char** argv) {
  cqrt::bench::mpi::World world(argc, argv);
  return cqrt::bench::mpi::run_rank(world, argc, argv);
}

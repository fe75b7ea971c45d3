#include <cqrt/cqrt_c.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "affinity/claims.h"
#include "affinity/kernel_files.h"
#include "affinity/thread_mask.h"
#include "cli/checks.h"
#include "cli/json_output.h"
#include "cli/plan_tree.h"
#include "runtime/config/planner.h"
#include "tests/affinity/expect_text.h"
#include "tests/affinity/fake_root.h"
#include "tests/affinity/machines.h"

namespace cqrt::cli {
namespace {

using nlohmann::json;
using test::mentions;

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

class CommandTest : public ::testing::Test {
 protected:
  Outcome run(std::vector<std::string> words, const std::string& output = {}) const {
    const std::string out = files.path() + "/out";
    const std::string err = files.path() + "/err";
    words.insert(words.begin(), "cli/cqrt");
    if (const char* emulator = secure_getenv("CQRT_TEST_EMULATOR")) {
      words.insert(words.begin(), emulator);
    }
    std::vector<char*> argv(words.size() + 1);
    std::transform(words.begin(), words.end(), argv.begin(),
                   [](auto& word) { return word.data(); });

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    constexpr int flags = O_WRONLY | O_CREAT | O_TRUNC;
    posix_spawn_file_actions_addopen(&actions, 1, (output.empty() ? out : output).c_str(), flags,
                                     0600);
    posix_spawn_file_actions_addopen(&actions, 2, err.c_str(), flags, 0600);
    pid_t child = 0;
    int status = -1;
    if (posix_spawn(&child, argv[0], &actions, nullptr, argv.data(), environ) == 0) {
      waitpid(child, &status, 0);
    }
    posix_spawn_file_actions_destroy(&actions);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, affinity::read_text(out),
            affinity::read_text(err)};
  }

  std::string config(const std::string& yaml) const { return files.write("/c.yaml", yaml); }
  std::string xeon() const { return files.write("/xeon.xml", test::two_socket_xeon()); }

  test::FakeRoot files;
};

TEST_F(CommandTest, EverySubcommandHasHelpWithExamples) {
  const Outcome help = run({"--help"});
  // Newer releases of CLI11 write their headings in capitals.
  const std::size_t start =
      std::min(help.out.find("Subcommands:\n"), help.out.find("SUBCOMMANDS:\n"));
  const std::string list = help.out.substr(start, help.out.find("\n\n", start) - start);
  ASSERT_EQ(help.status, 0);
  ASSERT_TRUE(mentions(list, {"plan", "doctor"}));

  for (const std::string_view line : affinity::split(list, '\n')) {
    if (line.find_first_not_of(' ') != 2) continue;
    const std::string name(affinity::split(line, ' ').front());
    const Outcome outcome = run({name, "--help"});
    EXPECT_EQ(outcome.status, 0) << name;
    EXPECT_TRUE(mentions(outcome.out, {"Examples:", "cqrt " + name}));
  }
}

TEST_F(CommandTest, TellsItsVersion) {
  const Outcome outcome = run({"--version"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(outcome.out.starts_with("cqrt " + std::to_string(CQRT_VERSION_MAJOR) + '.'))
      << outcome.out;
}

TEST_F(CommandTest, BadUsageOrConfigGivesOneMessageAndStatus2) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"plot"}, "plot"},
      {{"plan", "--colour"}, "cqrt plan --help"},
      {{"plan", "--config", ""}, "empty"},
      {{"plan", "--section", "a"}, "needs --config"},
      {{"plan", "--json", "--config", "none.yaml"}, "No such file"},
      {{"plan", "--topology", "none.xml"}, "'none.xml'"},
      {{"plan", "--config", files.write("/a", "cores: [{cpus: 8000}]")}, "allowed CPUs are"},
      {{"doctor", "--config", files.write("/b", "device: none0")}, "no such RDMA device"},
      {{"soak", "--like", "mlx6"}, "use one of bnxt_re"},
      {{"soak", "--like", "efa", "--device", "none0"}, "cannot go with --device 'none0'"},
  };
  for (const auto& [words, cause] : cases) {
    const Outcome outcome = run(words);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_EQ(outcome.out, "") << cause;
    EXPECT_TRUE(mentions(outcome.err, {"cqrt: ", cause}));
    EXPECT_EQ(outcome.err.find('\n'), std::string::npos) << outcome.err;
  }
  EXPECT_EQ(run({}).status, 2);
}

TEST_F(CommandTest, SoakNamesItsProfileAndCountsOverlappingFaults) {
  const Outcome outcome =
      run({"soak", "--like", "efa", "--seconds", "0.1", "--seed", "1", "--json"});

  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json report = json::parse(outcome.out);
  EXPECT_EQ(report.at("device"), "soft");
  EXPECT_EQ(report.at("like"), "efa");
  EXPECT_GT(report.at("episodes_with_two_faults"), 0);
  EXPECT_GT(report.at("episodes_with_three_faults"), 0);
}

TEST_F(CommandTest, SoakCountsLoansAndTheRecallsThatMetThem) {
  // The scheduler decides how much one run lends, so this runs until one has.
  for (int seed = 1, met = 0; met == 0; ++seed) {
    const Outcome outcome = run(
        {"soak", "--device", "soft", "--seconds", "0.1", "--seed", std::to_string(seed), "--json"});

    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const json report = json::parse(outcome.out);
    for (const char* field : {"moves", "closes_while_away", "faults_on_pool_loan", "misplaced"}) {
      ASSERT_TRUE(report.contains(field)) << field;
    }
    met =
        report.at("fences_on_pool_loan").get<int>() + report.at("fences_on_waiter_loan").get<int>();
    EXPECT_TRUE(met == 0 || report.at("loans") > 0);
  }
}

TEST_F(CommandTest, OutputThatCannotBeWrittenGivesStatus1) {
  const Outcome outcome = run({"plan"}, "/dev/full");

  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.err, {"cannot write"}));
}

TEST_F(CommandTest, PlanPrintsOneJsonObjectAndWarnsOnStandardError) {
  const Outcome outcome = run(
      {"plan", "--json", "--topology", xeon(), "--section", "rdma", "--config",
       config("rdma: {device: mlx5_1, cores: [{group: fast, cpus: 2, wait: busy, workers: 2}]}")});

  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const json plan = json::parse(outcome.out);
  const json expected = json::parse(
      R"({"cpu": 2, "numa": 0, "group": "fast", "wait": "busy", "workers": [1, 3], "vector": null})");
  for (const auto& field : expected.items()) {
    EXPECT_EQ(plan["cores"][0].at(field.key()), field.value()) << field.key();
  }
  EXPECT_EQ(outcome.err, "cqrt: warning: " + plan["warnings"][0].get<std::string>());
  EXPECT_TRUE(mentions(outcome.err, {"far from device 'mlx5_1'"}));
}

TEST_F(CommandTest, PlanObeysTheAffinityMaskExceptForAnotherMachine) {
  std::thread([&] {
    const unsigned cpu = affinity::affinity_of_thread().back();
    ASSERT_FALSE(affinity::bind_thread({cpu}));

    const json here = json::parse(run({"plan", "--json"}).out)["cores"][0];
    const json there = json::parse(run({"plan", "--json", "--topology", xeon()}).out);

    EXPECT_EQ(here["cpu"], cpu);
    EXPECT_TRUE(here["workers"].empty());
    EXPECT_EQ(there["allowed_cpus"].size(), 32U);
  }).join();
}

TEST_F(CommandTest, PlanShowsTheClaimsOfThisMachineOnly) {
  const unsigned cpu = affinity::affinity_of_thread().back();
  const affinity::Claims claims([cpu](const auto&) { return std::vector{affinity::Claim{cpu}}; });
  const json claim{{"cpu", cpu}, {"thread", "core"}, {"pid", getpid()}};

  const json seen = json::parse(run({"plan", "--json"}).out)["claims"];
  EXPECT_EQ(std::count(seen.begin(), seen.end(), claim), 1);
  EXPECT_TRUE(json::parse(run({"plan", "--json", "--topology", xeon()}).out)["claims"].empty());
}

TEST(PlanTreeTest, ItSaysWhichClaimedCpusWereAvoidedAndWhichAreShared) {
  PlanReport report{.topology = test::from_xml(test::two_socket_xeon())};
  report.topology.claims = {{1, false, 70}, {2, true, {}}, {5, false, 71}, {5, true, 72}};
  report.plan = detail::make_plan(report.topology, Config::parse("cores: [{cpus: 5}, {count: 1}]"));

  EXPECT_TRUE(mentions(draw_plan(report),
                       {"CPU 1 (SMT with 17)  avoided: claimed for a core of process 70",
                        "CPU 2 (SMT with 18)  avoided: claimed for a worker of another container",
                        "CPU 3 (SMT with 19)  core 1",
                        "CPU 5 (SMT with 21)  shared: claimed for a worker of process 72"}));
}

TEST_F(CommandTest, PlanTakesNAndTheAllowedCpusFromTheFileWhateverHwlocsVariablesSay) {
  const std::string machine =
      files.write("/job.xml", test::with_allowed_set(test::two_socket_xeon(), "0xc0000000"));
  const std::map<std::string, std::string> variables{{"HWLOC_THISSYSTEM", "1"},
                                                     {"HWLOC_THISSYSTEM_ALLOWED_RESOURCES", "1"},
                                                     {"HWLOC_COMPONENTS", "nonsense"},
                                                     {"HWLOC_SYNTHETIC", "core:2 pu:1"}};
  // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread.
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  const Outcome outcome = run({"plan", "--json", "--topology", machine, "--config",
                               config("cores: [{cpus: N, workers: 1}]")});
  for (const auto& [name, value] : variables) unsetenv(name.c_str());
  // NOLINTEND(concurrency-mt-unsafe)

  ASSERT_EQ(outcome.err, "");
  const json plan = json::parse(outcome.out);
  EXPECT_EQ(plan["allowed_cpus"], json({30, 31}));
  EXPECT_EQ(plan["cores"][0]["cpu"], 31);
}

TEST_F(CommandTest, UsersTextStaysText) {
  const std::string file = config("cores: [{group: \"{}%s\\\"\\e[2J\xff\"}]");

  EXPECT_EQ(json::parse(run({"plan", "--json", "--config", file}).out)["cores"][0]["group"],
            "{}%s\"\x1b[2J\ufffd");
  EXPECT_TRUE(mentions(run({"plan", "--config", file}).out, {"'{}%s\"\\x1b[2J\\xff'"}));
}

TEST_F(CommandTest, DoctorGivesEveryCheckAndItsStatusFollowsThem) {
  const Outcome outcome = run({"doctor", "--json"});

  const json report = json::parse(outcome.out);
  EXPECT_EQ(outcome.status, report["ok"].get<bool>() ? 0 : 1);
  const std::string text = run({"doctor"}).out;
  for (const std::string name :
       {"devices", "provider", "ports", "device-files", "locked-memory", "open-files", "numa",
        "irq-affinity", "cpu-quota", "governor", "plan"}) {
    EXPECT_TRUE(mentions(report["checks"].dump(), {'"' + name + '"'}));
    EXPECT_TRUE(mentions(text, {name}));
  }
}

/// A healthy Xeon with a core near each of its two adapters, for each test to spoil.
class DoctorTest : public ::testing::Test {
 protected:
  DoctorTest() {
    for (const std::string number : {"0", "1"}) {
      const std::string port = "/sys/class/infiniband/mlx5_" + number + "/ports/1";
      root.write(port + "/state", "4: ACTIVE");
      root.write(port + "/link_layer", "InfiniBand");
      root.write(port + "/rate", "200 Gb/sec (4X HDR)");
      root.write("/sys/class/infiniband_verbs/uverbs" + number + "/ibdev", "mlx5_" + number);
      root.write("/dev/infiniband/uverbs" + number, "");
    }
    root.write("/dev/infiniband/rdma_cm", "");
    root.write("/sys/devices/system/cpu/cpu1/cpufreq/scaling_governor", "performance");
    use("cores: [{near: mlx5_0}, {near: mlx5_1}]");
    report.vectors = {{"mlx5_0", {{70, {0}}, {71, {1}}}, {1, 0}}};
  }

  void use(const std::string& yaml) {
    report.config = Config::parse(yaml);
    report.plan = detail::make_plan(report.topology, report.config);
    report.vectors.clear();
  }

  /// The warnings and failures, a line each.
  [[nodiscard]] std::string complaints() const {
    std::string text;
    for (const Finding& finding : run_checks(report, system)) {
      EXPECT_EQ(finding.cure.empty(), finding.status < Status::warning) << finding.detail;
      if (finding.status < Status::warning) continue;
      text.append(name_of(finding.status)).append(" " + finding.check);
      text.append(": " + finding.detail).append("; " + finding.cure + '\n');
    }
    return text;
  }

  test::FakeRoot root;
  PlanReport report{.topology = test::from_xml(test::two_socket_xeon())};
  System system{.root = root.path(),
                .open_fault = [](const std::string&) { return ""; },
                .provider = [](const std::string&) { return &detail::Provider::named("mlx5"); }};
};

TEST_F(DoctorTest, AHealthyMachinePassesEveryCheck) {
  for (const Finding& finding : run_checks(report, system)) {
    EXPECT_EQ(finding.status, Status::ok) << finding.check << ": " << finding.detail;
  }
}

TEST_F(DoctorTest, NoDeviceIsAWarningThatOffersSoftRoce) {
  report.topology.adapters.clear();

  EXPECT_TRUE(mentions(complaints(), {"warning devices", "rdma link add"}));
  EXPECT_FALSE(has_failure(run_checks(report, system)));
}

TEST_F(DoctorTest, ADeviceThatIsOutOfReachFailsOnlyIfItIsNeeded) {
  root.remove("/dev/infiniband/uverbs1");
  system.open_fault = [](const std::string& name) { return name == "mlx5_1" ? "no access" : ""; };
  EXPECT_TRUE(mentions(complaints(), {"failed devices: no access", "failed device-files",
                                      "--device /dev/infiniband/uverbs1"}));

  use("device: mlx5_0");
  EXPECT_FALSE(has_failure(run_checks(report, system)));
}

TEST_F(DoctorTest, APortThatIsDownFailsOnlyIfItIsNeeded) {
  root.write("/sys/class/infiniband/mlx5_1/ports/1/state", "2: INIT");
  EXPECT_TRUE(mentions(complaints(), {"failed ports: mlx5_1 port 1 is INIT", "subnet manager"}));

  use("");
  EXPECT_TRUE(mentions(complaints(), {"warning ports"}));

  root.write("/sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN");
  EXPECT_TRUE(mentions(complaints(), {"failed ports: mlx5_0 port 1 is DOWN", "cable"}));
}

TEST_F(DoctorTest, APortThatTheConfigNamesMustBeActiveItself) {
  root.write("/sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN");
  root.write("/sys/class/infiniband/mlx5_1/ports/2/state", "4: ACTIVE");
  EXPECT_FALSE(has_failure(run_checks(report, system)));

  for (const char* yaml : {"device: mlx5_1:1", "cores: [{near: ib1}]"}) {
    use(yaml);
    EXPECT_TRUE(mentions(complaints(), {"failed ports: mlx5_1 port 1 is DOWN"})) << yaml;
  }
}

TEST_F(DoctorTest, ALowLockedMemoryLimitCountsUnlessACapabilityLiftsIt) {
  system.locked_bytes = 64 * 1024;
  const std::initializer_list<std::string_view> failure{"failed locked-memory", "64 KiB", "ulimit"};
  EXPECT_TRUE(mentions(complaints(), failure));

  root.write("/proc/self/status", "CapPrm:\t0\nCapEff:\t0000000000004000\nCapBnd:\t0");
  root.write("/proc/self/uid_map", "         0          0 4294967295");
  EXPECT_EQ(complaints(), "");

  root.write("/proc/self/uid_map", "         0       1000          1");  // A rootless container.
  EXPECT_TRUE(mentions(complaints(), failure));
}

TEST_F(DoctorTest, FindsALowFileLimitAQuotaAndASlowGovernor) {
  system.open_files = 1024;
  report.topology.quota = 2.5;
  root.write("/sys/devices/system/cpu/cpu8/cpufreq/scaling_governor", "powersave");

  EXPECT_TRUE(mentions(complaints(), {"warning open-files", "LimitNOFILE", "quota is 2.5",
                                      "powersave on CPU 8", "cpupower -c 8"}));
}

TEST_F(DoctorTest, FindsCoresFarFromTheirDevice) {
  use("device: mlx5_1\ncores: [{numa: 0}]");

  EXPECT_TRUE(mentions(complaints(), {"warning numa: mlx5_1 is near node 1, and no core is",
                                      "warning plan", "; use CPUs of node 1"}));
}

TEST_F(DoctorTest, FindsAnInterruptOnAnotherCpuAndIrqbalance) {
  report.vectors[0].routes[1].cpus = {5};
  root.write("/proc/812/comm", "irqbalance");

  EXPECT_TRUE(
      mentions(complaints(), {"echo 1 > /proc/irq/71/smp_affinity_list", "irqbalance is running"}));
}

TEST_F(DoctorTest, TheWordToBanInIrqbalanceIsPartOfTheInterruptsName) {
  root.write("/proc/812/comm", "irqbalance");
  const std::string text = complaints();

  constexpr std::string_view flag = "--banmod=";
  ASSERT_TRUE(mentions(text, {flag}));
  const std::size_t start = text.find(flag) + flag.size();
  const std::string word = text.substr(start, text.find_first_of(", ", start) - start);
  EXPECT_FALSE(word.empty());
  EXPECT_TRUE(mentions("mlx5_comp3@pci:0000:3b:00.0", {word}));
}

TEST_F(DoctorTest, GivesTheRowOfTraitsOfEachDeviceThatOpens) {
  const detail::Provider& row = detail::Provider::named("siw");
  system.provider = [&row](const std::string& name) { return name == "mlx5_0" ? &row : nullptr; };

  const json output = json::parse(findings_as_json(run_checks(report, system)));
  std::vector<json> found;
  for (const json& check : output["checks"]) {
    if (check["name"] == "provider") found.push_back(check);
  }
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(found[0]["device"], "mlx5_0");
  EXPECT_EQ(found[0]["provider"], "siw");
  EXPECT_EQ(found[0]["detail"], "mlx5_0 has the traits of 'siw': " + row.describe());
  EXPECT_EQ(found[1]["device"], "mlx5_1");
  EXPECT_EQ(found[1]["status"], "skipped");
  EXPECT_TRUE(found[1]["provider"].is_null());
}

TEST(PlanTreeTest, DrawsEachThreadOnItsCpu) {
  PlanReport report{.topology = test::allowing("1-4,17", test::from_xml(test::two_socket_xeon()))};
  report.topology.quota = 4;
  report.plan = detail::make_plan(
      report.topology, Config::parse("cores: [{group: io, wait: busy, workers: 1}, {vector: 0}]"));
  report.vectors = {{"mlx5_0", {{70, {0}}, {71, {1}}}, {1, 0}}};

  EXPECT_EQ(draw_plan(report),
            R"(Machine: CPUs 1-4,17 allowed, CPU quota 4
├─ NUMA node 0
│  ├─ adapter mlx5_0
│  └─ L3 cache: CPUs 0-7,16-23
│     ├─ CPU 1 (SMT with 17)  core 0: group 'io', wait busy, mlx5_0 vector 1 (IRQ on CPU 1)
│     ├─ CPU 2 (SMT with 18)  core 1: wait adaptive, vector 0
│     ├─ CPU 3 (SMT with 19)  worker of core 0
│     ├─ unused: CPUs 4,17
│     └─ not allowed: CPUs 0,5-7,16,18-23
└─ NUMA node 1
   ├─ adapter mlx5_1
   └─ L3 cache: CPUs 8-15,24-31, not allowed
)");
}

}  // namespace
}  // namespace cqrt::cli

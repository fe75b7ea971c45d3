#include "cli/checks.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <map>
#include <set>
#include <system_error>

#include "affinity/cpu_list.h"
#include "affinity/device_name.h"
#include "affinity/kernel_files.h"
#include "affinity/sim.h"

namespace cqrt::cli {
namespace {

using affinity::Adapter;
using affinity::list_directory;
using affinity::name_list;
using affinity::read_text;
using detail::CorePlan;

constexpr std::uint64_t mebibyte = 1U << 20U;
constexpr std::uint64_t ample_locked_bytes = 1024 * mebibyte;
constexpr std::uint64_t spare_open_files = 2048;  // For the daemon's own sockets and files.

/// Each public method is one check, and adds at least one finding.
class Examination {
 public:
  Examination(const PlanReport& report, const System& system, std::vector<Finding>& findings)
      : report_(report), topology_(report.topology), system_(system), findings_(findings) {}

  void devices() {
    if (topology_.adapters.empty()) {
      add("devices", Status::warning, "there is no RDMA device, so only 'soft' will work",
          "load the adapter's driver (modprobe mlx5_ib); in a container, pass the device in; or "
          "try Soft-RoCE: rdma link add rxe0 type rxe netdev eth0");
    }
    for (const Adapter& adapter : topology_.adapters) {
      if (const std::string fault = system_.open_fault(adapter.name); fault.empty()) {
        add("devices", Status::ok, adapter.name + " opens");
      } else {
        add("devices", severity(adapter), fault,
            "install the device's provider (ibverbs-providers), and see the device-files check");
      }
    }
  }

  void provider() {
    if (skip_without_devices("provider")) return;
    for (const Adapter& adapter : topology_.adapters) {
      const detail::Provider* const row = system_.provider(adapter.name);
      if (row == nullptr) {
        add("provider", Status::skipped, adapter.name + " does not open");
      } else {
        add("provider", Status::ok,
            fmt::format("{} has the traits of '{}': {}", adapter.name, row->name, row->describe()));
        findings_.back().provider = row->name;
      }
      findings_.back().device = adapter.name;
    }
  }

  void ports() {
    if (skip_without_devices("ports")) return;
    const std::size_t first = findings_.size();
    bool any_active = false;
    for (const Adapter& adapter : topology_.adapters) {
      const std::size_t own = findings_.size();
      const std::string ports = path("/sys/class/infiniband/" + adapter.name + "/ports/");
      bool active = false;
      for (const std::string& port : list_directory(ports)) {
        if (check_port(adapter.name + " port " + port, ports + port)) {
          active = true;
        } else if (is_named(adapter, port)) {
          findings_.back().status = Status::failed;
        }
      }
      if (!active && is_named(adapter)) fail_from(own);
      any_active = any_active || active;
    }
    if (!any_active) fail_from(first);
    if (findings_.size() == first) add("ports", Status::skipped, "sysfs lists no port");
  }

  void device_files() {
    if (skip_without_devices("device-files")) return;
    if (affinity::is_under_sim()) return add("device-files", Status::skipped, "sim0 needs none");
    std::map<std::string, std::string> files;
    const std::string verbs = path("/sys/class/infiniband_verbs/");
    for (const std::string& name : list_directory(verbs)) {
      files[read_text(verbs + name + "/ibdev")] = "/dev/infiniband/" + name;
    }
    for (const Adapter& adapter : topology_.adapters) {
      if (const auto file = files.find(adapter.name); file != files.end()) {
        check_file(file->second, severity(adapter), "ib_uverbs");
      } else {
        add("device-files", severity(adapter), adapter.name + " has no verbs file",
            "modprobe ib_uverbs");
      }
    }
    // cqrt does not need this one, but most daemons connect through it.
    check_file("/dev/infiniband/rdma_cm", Status::warning, "rdma_ucm");
  }

  void locked_memory() {
    const std::string limit = fmt::format("the limit is {} KiB", system_.locked_bytes / 1024);
    if (system_.locked_bytes == System::unlimited) {
      add("locked-memory", Status::ok, "unlimited");
    } else if (may_lock_any_amount()) {
      add("locked-memory", Status::ok,
          limit + ", which CAP_IPC_LOCK lifts; run this as the daemon's user too");
    } else if (system_.locked_bytes >= ample_locked_bytes) {
      add("locked-memory", Status::ok, limit);
    } else {
      const bool hopeless = system_.locked_bytes < mebibyte && !topology_.adapters.empty();
      add("locked-memory", hopeless ? Status::failed : Status::warning,
          limit + ", and CQs, QPs and registered memory all count against it",
          "ulimit -l unlimited; LimitMEMLOCK=infinity in a systemd unit; --ulimit memlock=-1 for "
          "Docker; the IPC_LOCK capability in Kubernetes");
    }
  }

  void open_files() {
    // Each core has an epoll, a mailbox, a timer, and a channel for each device.
    const std::uint64_t own = report_.plan.cores.size() * (3 + topology_.adapters.size());
    const std::string detail =
        fmt::format("the limit is {}, and the cores need about {}", system_.open_files, own);
    if (system_.open_files >= own + spare_open_files) {
      add("open-files", Status::ok, detail);
    } else {
      add("open-files", system_.open_files <= own ? Status::failed : Status::warning, detail,
          "ulimit -n 65536, or LimitNOFILE=65536 in a systemd unit");
    }
  }

  void numa() {
    if (topology_.nodes.size() == 1) return add("numa", Status::ok, "the machine has one node");
    if (skip_without_devices("numa")) return;
    for (const Adapter& adapter : topology_.adapters) check_locality(adapter);
  }

  void irq_affinity() {
    if (report_.vectors.empty()) add("irq-affinity", Status::skipped, "no device is in use");
    for (const DeviceVectors& each : report_.vectors) check_routes(each);
    if (!report_.vectors.empty() && is_running("irqbalance")) {
      // irqbalance looks for the word in an interrupt's name, such as mlx5_comp3@pci:0000:3b:00.0.
      // Only since 1.9.1 does it look in the driver's name too.
      add("irq-affinity", Status::warning,
          "irqbalance is running, and may move an interrupt after cqrt has chosen its vector",
          "start it with --banmod=mlx5, or stop it: systemctl disable --now irqbalance");
    }
  }

  void cpu_quota() {
    if (!topology_.quota) return add("cpu-quota", Status::ok, "none");
    const std::size_t cpus = topology_.allowed_cpus().size();
    const std::string detail =
        fmt::format("the quota is {:.4g} of the {} allowed CPUs", *topology_.quota, cpus);
    if (*topology_.quota >= static_cast<double>(cpus)) return add("cpu-quota", Status::ok, detail);
    add("cpu-quota", Status::warning, detail + "; when it runs out, every thread is stopped",
        "limit the process with a cpuset instead: AllowedCPUs= in systemd, --cpuset-cpus for "
        "Docker, the static CPU manager policy in Kubernetes");
  }

  void governor() {
    std::set<unsigned> used;
    for (const CorePlan& core : report_.plan.cores) {
      used.insert(core.cpu);
      used.insert(core.workers.begin(), core.workers.end());
    }
    std::map<std::string, std::vector<unsigned>> cpus_by_governor;
    for (const unsigned cpu : used) {
      const std::string name = read_text(
          path(fmt::format("/sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor", cpu)));
      if (!name.empty()) cpus_by_governor[name].push_back(cpu);
    }
    if (cpus_by_governor.empty()) {
      add("governor", Status::skipped, "the kernel does not control the CPUs' frequency");
    }
    for (const auto& [name, cpus] : cpus_by_governor) {
      const std::string detail = fmt::format("{} on {}", name, name_list("CPU", cpus));
      if (name == "performance") {
        add("governor", Status::ok, detail);
      } else {
        add("governor", Status::warning, detail + ", so a core that wakes may run slowly at first",
            fmt::format("cpupower -c {} frequency-set -g performance",
                        affinity::format_cpu_list(cpus)));
      }
    }
  }

  void plan() {
    for (const std::string& warning : report_.plan.warnings) {
      const std::size_t colon = warning.find(": ");  // The cure follows it.
      add("plan", Status::warning, warning.substr(0, colon), warning.substr(colon + 2));
    }
    if (report_.plan.warnings.empty()) add("plan", Status::ok, "`cqrt plan` has no warning");
  }

 private:
  void add(std::string check, Status status, std::string detail, std::string cure = {}) {
    findings_.push_back({std::move(check), status, std::move(detail), std::move(cure)});
  }

  [[nodiscard]] std::string path(const std::string& absolute) const {
    return system_.root + absolute;
  }

  bool skip_without_devices(const std::string& check) {
    if (topology_.adapters.empty()) add(check, Status::skipped, "there is no RDMA device");
    return topology_.adapters.empty();
  }

  [[nodiscard]] bool is_named(const Adapter& adapter) const {
    return std::any_of(report_.plan.cores.begin(), report_.plan.cores.end(),
                       [&](const CorePlan& core) { return core.device == adapter.name; });
  }

  [[nodiscard]] bool is_named(const Adapter& adapter, const std::string& port) const {
    const auto chooses_it = [&](const std::string& name) {
      const affinity::FoundDevice found = affinity::find_device(topology_.adapters, name);
      return found.adapter == &adapter && found.port && std::to_string(*found.port) == port;
    };
    return chooses_it(report_.config.device) ||
           std::ranges::any_of(report_.config.cores, chooses_it, &CoreConfig::near);
  }

  /// A container sees every device in sysfs, but is given only some. That is no failure.
  [[nodiscard]] Status severity(const Adapter& adapter) const {
    const bool another_opens = std::any_of(
        topology_.adapters.begin(), topology_.adapters.end(), [&](const Adapter& other) {
          return &other != &adapter && system_.open_fault(other.name).empty();
        });
    return another_opens && !is_named(adapter) ? Status::warning : Status::failed;
  }

  void fail_from(std::size_t first) {
    for (; first < findings_.size(); ++first) findings_[first].status = Status::failed;
  }

  /// True if it is active.
  bool check_port(const std::string& port, const std::string& directory) {
    const std::string text = read_text(directory + "/state");  // "4: ACTIVE"
    const std::string state = text.substr(text.find(' ') + 1);
    const std::string detail = fmt::format("{} is {}", port, state.empty() ? "unknown" : state);
    if (state == "ACTIVE") {
      add("ports", Status::ok,
          fmt::format("{}: {}, {}", detail, read_text(directory + "/link_layer"),
                      read_text(directory + "/rate")));
      return true;
    }
    add("ports", Status::warning, detail,
        state == "INIT" ? "start a subnet manager, such as opensm, on the fabric"
                        : "check the cable and the switch; for RoCE, `ip link set NETDEV up`");
    return false;
  }

  void check_file(const std::string& file, Status bad, std::string_view module) {
    if (faccessat(AT_FDCWD, path(file).c_str(), R_OK | W_OK, AT_EACCESS) == 0) {
      return add("device-files", Status::ok, file + " can be read and written");
    }
    const int error = errno;
    add("device-files", bad, file + ": " + std::generic_category().message(error),
        error == ENOENT
            ? fmt::format("modprobe {}; in a container, pass --device {}", module, file)
            : "install rdma-core's udev rules, or add this user to the group that owns the file");
  }

  /// The kernel asks for the capability in the first user namespace, which maps every id.
  [[nodiscard]] bool may_lock_any_amount() const {
    const std::string status = read_text(path("/proc/self/status"));
    constexpr std::string_view label = "CapEff:\t";
    std::uint64_t capabilities = 0;
    if (const std::size_t at = status.find(label); at != std::string::npos) {
      std::from_chars(status.data() + at + label.size(), status.data() + status.size(),
                      capabilities, 16);
    }
    const std::string ids = read_text(path("/proc/self/uid_map"));
    return (capabilities >> CAP_IPC_LOCK & 1U) != 0 &&
           (ids.empty() || ids.ends_with(" 4294967295"));
  }

  void check_locality(const Adapter& adapter) {
    const std::vector<unsigned> home = topology_.home_nodes(adapter);
    if (home.empty()) {
      return add("numa", Status::warning, "the system does not say where " + adapter.name + " is",
                 "if it is hardware, place the cores with 'numa' or 'cpus'");
    }
    const std::string detail = fmt::format("{} is near {}", adapter.name, name_list("node", home));
    const auto& cores = report_.plan.cores;
    if (std::any_of(cores.begin(), cores.end(), [&](const CorePlan& core) {
          return std::count(home.begin(), home.end(), core.numa) != 0;
        })) {
      return add("numa", Status::ok, detail + ", and so is a core");
    }
    add("numa", Status::warning, detail + ", and no core is",
        fmt::format("if you use it, allow some of {} and give an entry 'near: {}'",
                    name_list("CPU", topology_.cpus_of_node(home.front())), adapter.name));
  }

  void check_routes(const DeviceVectors& vectors) {
    std::size_t known = 0;
    std::vector<unsigned> missed;
    std::string cure;
    for (std::size_t index = 0; index < report_.plan.cores.size(); ++index) {
      const CorePlan& core = report_.plan.cores[index];
      const affinity::VectorRoute& route = vectors.routes[vectors.chosen[index]];
      if (route.cpus.empty() || (!core.device.empty() && core.device != vectors.device)) continue;
      ++known;
      if (route.cpus == std::vector{core.cpu}) continue;
      missed.push_back(core.cpu);
      if (route.irq && cure.empty()) {
        cure = fmt::format(", like this: echo {} > /proc/irq/{}/smp_affinity_list", core.cpu,
                           *route.irq);
      }
    }
    if (known == 0) {
      add("irq-affinity", Status::skipped,
          fmt::format("where the interrupts of {} go is unknown, so its {} vectors are used evenly",
                      vectors.device, vectors.routes.size()));
    } else if (missed.empty()) {
      add("irq-affinity", Status::ok, vectors.device + " interrupts each core on its own CPU");
    } else {
      add("irq-affinity", Status::warning,
          fmt::format("{} wakes the cores on {} from another CPU", vectors.device,
                      name_list("CPU", missed)),
          "route a vector to each core's CPU" + cure);
    }
  }

  [[nodiscard]] bool is_running(std::string_view program) const {
    const std::vector<std::string> entries = list_directory(path("/proc"));
    return std::any_of(entries.begin(), entries.end(), [&](const std::string& entry) {
      return affinity::leading_number(entry) &&
             read_text(path("/proc/" + entry + "/comm")) == program;
    });
  }

  const PlanReport& report_;
  const affinity::Topology& topology_;
  const System& system_;
  std::vector<Finding>& findings_;
};

}  // namespace

std::vector<Finding> run_checks(const PlanReport& report, const System& system) {
  std::vector<Finding> findings;
  Examination examine(report, system, findings);
  examine.devices();
  examine.provider();
  examine.ports();
  examine.device_files();
  examine.locked_memory();
  examine.open_files();
  examine.numa();
  examine.irq_affinity();
  examine.cpu_quota();
  examine.governor();
  examine.plan();
  return findings;
}

std::string_view name_of(Status status) {
  constexpr auto names = std::to_array<std::string_view>({"ok", "skipped", "warning", "failed"});
  return names[static_cast<std::size_t>(status)];
}

bool has_failure(const std::vector<Finding>& findings) {
  return std::any_of(findings.begin(), findings.end(),
                     [](const Finding& finding) { return finding.status == Status::failed; });
}

}  // namespace cqrt::cli

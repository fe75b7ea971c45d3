#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cqrt::affinity {

/// One hardware thread. CPUs with the same `physical`, `cache` or `package` share that part; the
/// value is the lowest CPU number in it.
struct Cpu {
  unsigned id = 0;  ///< The operating system's number.
  unsigned physical = 0;
  unsigned cache = 0;  ///< The L3, or the package where there is none.
  unsigned package = 0;
  unsigned numa = 0;
  unsigned slowness = 0;  ///< 0 for the fastest kind of core on a hybrid CPU.
  bool has_l3 = false;
  bool allowed = true;
  bool left_out = false;  ///< Not allowed, although the cgroup's cpuset has it.
};

/// A runtime's word that it has a thread on a CPU.
struct Claim {
  unsigned cpu = 0;
  bool for_worker = false;       ///< Otherwise it is for a core.
  std::optional<int> process{};  ///< Empty if it is outside this PID namespace.

  bool operator==(const Claim&) const = default;
};

struct NumaNode {
  unsigned id = 0;
  std::map<unsigned, unsigned> distances{};  ///< To each node; 10 to itself, as in ACPI.
  bool number_guessed = false;               ///< The description left this node out.
};

struct Port {
  unsigned number = 1;
  bool active = false;
  std::vector<std::string> interfaces{};  ///< Its network interfaces, and those stacked on them.
  std::vector<std::string> standby{};     ///< Stacked ones that a bond now sends another way.
};

struct Adapter {
  std::string name{};
  std::vector<unsigned> nodes{};  ///< The NUMA nodes it is attached to; empty if unknown.
  std::vector<Port> ports{};      ///< Empty if unknown.
  bool emulated = false;          ///< No PCI function carries it, as with Soft-RoCE.
};

/// A machine as the planner sees it. Plain data, so a plan can be made for any machine.
struct Topology {
  std::vector<Cpu> cpus{};  ///< Those online, by rising number.
  std::vector<NumaNode> nodes{};
  std::vector<Adapter> adapters{};
  bool lists_adapters = true;     ///< False for a description that leaves devices out.
  std::optional<double> quota{};  ///< The cgroup's limit, in CPUs.
  std::vector<Claim> claims{};    ///< Those of other runtimes.

  [[nodiscard]] const Cpu* find_cpu(unsigned id) const;
  /// By any name that find_device takes.
  [[nodiscard]] const Adapter* find_adapter(std::string_view name) const;
  [[nodiscard]] std::vector<unsigned> allowed_cpus() const;
  /// Those that are allowed, and those that are left out.
  [[nodiscard]] std::vector<unsigned> cpuset() const;
  [[nodiscard]] std::vector<unsigned> cpus_of_node(unsigned numa) const;
  /// From the nearest of `from`; 0 if that is empty.
  [[nodiscard]] unsigned distance(const std::vector<unsigned>& from, unsigned to) const;
  /// The nodes with CPUs that are nearest to an adapter, whose own node may have none. Empty if
  /// its place is unknown.
  [[nodiscard]] std::vector<unsigned> home_nodes(const Adapter& adapter) const;
};

}  // namespace cqrt::affinity

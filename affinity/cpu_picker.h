#pragma once

#include <map>
#include <optional>
#include <vector>

#include "affinity/topology.h"

namespace cqrt::affinity {

/// Where an entry's threads should go.
struct Locality {
  std::vector<unsigned> near{};    ///< NUMA nodes to prefer.
  std::optional<unsigned> only{};  ///< A node never to leave. It must have an allowed CPU.
};

/// Hands out a machine's allowed CPUs, best first. When none is free, threads share them.
/// Place every core before any worker, so that cores get the best CPUs.
///
/// Lifetime: the topology must outlive it, and have an allowed CPU.
class CpuPicker {
 public:
  /// With `mind_nodes`, it keeps room for a core's workers on its node, as it does under its cache.
  explicit CpuPicker(const Topology& topology, bool mind_nodes = false);

  /// Records a core, and keeps room under its cache for `workers` that are yet to be picked.
  void take_core(unsigned cpu, unsigned workers);
  void take_worker(unsigned cpu);

  /// These choose a CPU and take it.
  unsigned pick_core(const Locality& locality, unsigned workers,
                     const std::vector<unsigned>& named_workers = {});
  unsigned pick_worker(const Locality& locality, unsigned core_cpu);

 private:
  /// What is left of an L3 cache or a NUMA node.
  struct Room {
    int cpus = 0;
    int physicals = 0;  // Physical cores with no thread at all.
    int promised = 0;   // To workers that have not been picked yet.
    int awaited = 0;    // A node's: the same, with workers that could also go elsewhere.
  };
  struct Slot {
    const Cpu* cpu;
    Room* cache;
    Room* node;
    unsigned* physical_threads;
    bool beside_cpu0;  // CPU 0 or its SMT sibling.
    unsigned cores = 0;
    unsigned workers = 0;
    unsigned claimed_cores = 0;  // By other runtimes, as are the next.
    unsigned claimed_workers = 0;
  };

  void note(const Claim& claim);
  Slot& slot_of(unsigned cpu);
  static void occupy(Slot& slot);
  [[nodiscard]] std::map<unsigned, unsigned> distances_from(
      const std::vector<unsigned>& nodes) const;
  template <typename Rank>
  Slot& best(const Locality& locality, const Rank& rank);

  const Topology& topology_;
  bool mind_nodes_;
  std::vector<Slot> slots_;
  std::map<unsigned, Room> caches_;
  std::map<unsigned, Room> nodes_;
  std::map<unsigned, unsigned> physical_threads_;
};

}  // namespace cqrt::affinity

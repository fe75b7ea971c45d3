#include "affinity/cpu_picker.h"

#include <algorithm>
#include <tuple>

namespace cqrt::affinity {

CpuPicker::CpuPicker(const Topology& topology, bool mind_nodes)
    : topology_(topology), mind_nodes_(mind_nodes) {
  const Cpu* cpu0 = topology.find_cpu(0);
  for (const Cpu& cpu : topology.cpus) {
    if (!cpu.allowed) continue;
    const auto [physical, first] = physical_threads_.try_emplace(cpu.physical);
    const Slot& slot = slots_.emplace_back(Slot{
        .cpu = &cpu,
        .cache = &caches_[cpu.cache],
        .node = &nodes_[cpu.numa],
        .physical_threads = &physical->second,
        .beside_cpu0 = cpu0 != nullptr && cpu.physical == cpu0->physical,
    });
    for (Room* room : {slot.cache, slot.node}) {
      ++room->cpus;
      if (first) ++room->physicals;
    }
  }
  for (const Claim& claim : topology.claims) note(claim);
}

void CpuPicker::note(const Claim& claim) {
  const Cpu* cpu = topology_.find_cpu(claim.cpu);
  if (cpu == nullptr) return;
  if (cpu->allowed) {
    Slot& slot = slot_of(claim.cpu);
    occupy(slot);
    ++(claim.for_worker ? slot.claimed_workers : slot.claimed_cores);
  } else if (const auto shared = physical_threads_.find(cpu->physical);
             shared != physical_threads_.end() && shared->second++ == 0) {
    // It is the SMT sibling of an allowed CPU.
    --caches_[cpu->cache].physicals;
    --nodes_[cpu->numa].physicals;
  }
}

void CpuPicker::take_core(unsigned cpu, unsigned workers) {
  Slot& slot = slot_of(cpu);
  occupy(slot);
  ++slot.cores;
  slot.cache->promised += static_cast<int>(workers);
  slot.node->awaited += static_cast<int>(workers);
}

void CpuPicker::take_worker(unsigned cpu) {
  Slot& slot = slot_of(cpu);
  occupy(slot);
  ++slot.workers;
}

template <typename Rank>
CpuPicker::Slot& CpuPicker::best(const Locality& locality, const Rank& rank) {
  const auto full_rank = [&](const Slot& slot) {
    return std::pair(locality.only && slot.cpu->numa != *locality.only, rank(slot));
  };
  Slot* winner = &slots_.front();
  auto winning_rank = full_rank(*winner);
  for (Slot& slot : slots_) {
    if (const auto slot_rank = full_rank(slot); slot_rank < winning_rank) {
      winner = &slot;
      winning_rank = slot_rank;
    }
  }
  return *winner;
}

unsigned CpuPicker::pick_core(const Locality& locality, unsigned workers,
                              const std::vector<unsigned>& named_workers) {
  const Cpu* worker = named_workers.empty() ? nullptr : topology_.find_cpu(named_workers.front());
  const auto distances = distances_from(locality.near);
  const int threads = 1 + static_cast<int>(workers);
  const Cpu* cpu0 = topology_.find_cpu(0);
  // Each line of the rank counts only among CPUs that tie on the lines above it.
  Slot& slot = best(locality, [&](const Slot& each) {
    const Room& cache = *each.cache;
    const int spare_physicals = cache.physicals - cache.promised - threads;
    const bool cache_of_cpu0 = cpu0 != nullptr && cpu0->allowed && each.cpu->cache == cpu0->cache;
    return std::tuple(
        each.cores, each.workers, each.claimed_cores, each.claimed_workers,
        // Workers that may not leave this node need what is left of it.
        each.node->cpus <= each.node->promised, distances.at(each.cpu->numa),
        // Workers whose CPUs are named cannot follow the core, so it follows them.
        worker != nullptr && each.cpu->numa != worker->numa,
        worker != nullptr && each.cpu->cache != worker->cache,
        // Room for the workers on the same node.
        mind_nodes_ && each.node->cpus - each.node->awaited < threads, *each.physical_threads,
        // Room for the workers under the same cache, best on cores of their own.
        cache.cpus - cache.promised < threads, spare_physicals < 0, each.cpu->slowness,
        // The kernel does its own housekeeping on CPU 0.
        each.cpu->id == 0, each.beside_cpu0, cache_of_cpu0 && spare_physicals == 0);
  });
  take_core(slot.cpu->id, workers);
  if (locality.only) slot.node->promised += static_cast<int>(workers);
  return slot.cpu->id;
}

unsigned CpuPicker::pick_worker(const Locality& locality, unsigned core_cpu) {
  const Slot& core = slot_of(core_cpu);
  const auto distances = distances_from({core.cpu->numa});
  --core.cache->promised;
  --core.node->awaited;
  const Slot& slot = best(locality, [&](const Slot& each) {
    const bool other_cache = each.cache != core.cache;
    const bool other_node = mind_nodes_ && each.node != core.node;
    // Sharing a CPU with a core would hold up every queue of that core, so it comes last.
    return std::tuple(
        each.cores > 0, each.cores + each.workers, each.claimed_cores, each.claimed_workers,
        // One that has to leave its node does not take the room of another's workers.
        other_node, other_node && each.node->cpus <= each.node->awaited,
        distances.at(each.cpu->numa),  //
        other_cache, other_cache && each.cache->cpus <= each.cache->promised,
        *each.physical_threads,  //
        each.cpu->slowness,      //
        each.cpu->id == 0, each.cpu->physical != core.cpu->physical, each.beside_cpu0);
  });
  take_worker(slot.cpu->id);
  return slot.cpu->id;
}

CpuPicker::Slot& CpuPicker::slot_of(unsigned cpu) {
  return *std::partition_point(slots_.begin(), slots_.end(),
                               [cpu](const Slot& slot) { return slot.cpu->id < cpu; });
}

void CpuPicker::occupy(Slot& slot) {
  for (Room* room : {slot.cache, slot.node}) {
    if (slot.cores + slot.workers + slot.claimed_cores + slot.claimed_workers == 0) --room->cpus;
    if (*slot.physical_threads == 0) --room->physicals;
  }
  ++*slot.physical_threads;
}

std::map<unsigned, unsigned> CpuPicker::distances_from(const std::vector<unsigned>& nodes) const {
  std::map<unsigned, unsigned> distances;
  for (const auto& [numa, room] : nodes_) distances[numa] = topology_.distance(nodes, numa);
  return distances;
}

}  // namespace cqrt::affinity

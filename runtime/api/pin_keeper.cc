#include "runtime/api/pin_keeper.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "affinity/cpu_list.h"
#include "affinity/thread_mask.h"

namespace cqrt::detail {
namespace {

std::string name_cpus(const std::set<unsigned>& cpus) {
  return affinity::name_list("CPU", {cpus.begin(), cpus.end()});
}

}  // namespace

void PinKeeper::keep(std::vector<Pin> pins) noexcept {
  const std::lock_guard lock(mutex_);
  pins_ = std::move(pins);
}

void PinKeeper::look() {
  std::set<unsigned> restored;
  std::set<unsigned> lost;
  std::set<unsigned> refuges;
  const std::lock_guard lock(mutex_);
  for (Pin& pin : pins_) {
    const std::vector<unsigned> mask = affinity::affinity_of_thread(pin.thread);
    // The kernel gives a thread the whole cpuset. So a mask without the CPU means that the CPU is
    // not allowed, or that somebody has moved the thread on purpose.
    const bool allowed = std::ranges::binary_search(mask, pin.cpu);
    const bool widened = allowed && mask.size() > 1;
    const bool holds = allowed && (!widened || !affinity::bind_thread({pin.cpu}, pin.thread));
    if (holds && (widened || pin.lost)) restored.insert(pin.cpu);
    if (!holds && !pin.lost) {
      lost.insert(pin.cpu);
      refuges.insert(mask.begin(), mask.end());
    }
    pin.lost = !holds;
  }
  if (!restored.empty()) {
    log_.write(LogLevel::info, "threads are pinned to " + name_cpus(restored) +
                                   " again, after a change of the cpuset or of their affinity");
  }
  if (!lost.empty()) {
    log_.write(LogLevel::warning,
               "threads have lost their pin to " + name_cpus(lost) + ", and run on " +
                   name_cpus(refuges) +
                   ": the cpuset has changed, a CPU has gone offline, or something has moved them; "
                   "give the CPUs back, or restart to have the threads placed afresh");
  }
}

}  // namespace cqrt::detail

#include "cli/soak/device_audit.h"

#include <utility>

namespace cqrt::soak {
namespace {

/// So that LeakSanitizer passes over a leak that is meant, and still reports any other.
void keep_reachable(const testing::SoftDevice& device) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<testing::SoftDevice>();
  const std::lock_guard lock(mutex);
  kept->push_back(device);
}

}  // namespace

void DeviceAudit::add(testing::SoftDevice device, std::string label, unsigned forfeited_cqs) {
  const std::lock_guard lock(mutex_);
  entries_.push_back({std::move(device), std::move(label), forfeited_cqs});
  std::erase_if(entries_, [this](const Entry& entry) {
    const testing::SoftCounts left = entry.device.counts();
    if (left.open_cqs + left.open_channels + left.open_qps != 0) return false;
    check(entry, left);
    return true;
  });
}

unsigned DeviceAudit::finish() {
  const std::lock_guard lock(mutex_);
  unsigned fds = 0;
  for (const Entry& entry : std::exchange(entries_, {})) {
    const testing::SoftCounts left = entry.device.counts();
    check(entry, left);
    if (entry.forfeited_cqs == 0) continue;
    fds += left.open_channels + 1;  // And the async fd.
    keep_reachable(entry.device);
  }
  return fds;
}

void DeviceAudit::check(const Entry& entry, const testing::SoftCounts& left) const {
  if (left.harmful_calls != 0) {
    tally_.violation(Count::harmful_calls,
                     entry.label + ": cqrt made a call that damages the process on this provider",
                     left.harmful_calls);
  }
  if (left.ack_faults != 0 || left.events != left.acked_events) {
    tally_.violation(Count::other_violations, entry.label + ": the acks differ from the events");
  }
  if (left.open_cqs > entry.forfeited_cqs || left.open_qps != 0 ||
      (left.open_channels != 0 && left.open_cqs == 0)) {
    tally_.violation(Count::other_violations,
                     entry.label + ": CQs, channels or QPs were left open");
  }
}

}  // namespace cqrt::soak

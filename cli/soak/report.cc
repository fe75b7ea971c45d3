#include "cli/soak/report.h"

#include <algorithm>
#include <bit>

namespace cqrt::soak {
namespace {

constexpr std::size_t most_messages = 20;

}  // namespace

bool Report::passed() const {
  return std::all_of(counts.begin() + static_cast<std::ptrdiff_t>(Count::lost), counts.end(),
                     [](std::uint64_t count) { return count == 0; });
}

void Tally::add_episode(unsigned faults) {
  add(Count::episodes);
  if (std::popcount(faults) == 2) add(Count::episodes_with_two_faults);
  if (std::popcount(faults) == 3) add(Count::episodes_with_three_faults);
  for (; faults != 0; faults &= faults - 1) {
    episodes_by_fault_.at(std::countr_zero(faults)).fetch_add(1, std::memory_order_relaxed);
  }
}

void Tally::add_recall(Recall recall, Whereabouts met) {
  auto& counts = recalls_.at(static_cast<std::size_t>(recall));
  for (std::size_t index = 0; index < counts.size(); ++index) {
    if (met.has(static_cast<Absence>(index))) {
      counts.at(index).fetch_add(1, std::memory_order_relaxed);
    }
  }
}

double Tally::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Tally::violation(Count count, const std::string& message, std::uint64_t amount) {
  add(count, amount);
  const std::lock_guard lock(mutex_);
  if (messages_.empty()) seconds_to_first_violation_ = seconds();
  if (messages_.size() >= most_messages && count != Count::hangs) return;
  messages_.push_back(std::string(count_names.at(static_cast<std::size_t>(count))) + ": " +
                      message);
  if (listener_) listener_(messages_.back());
}

Report Tally::report() const {
  const std::lock_guard lock(mutex_);
  Report report{.messages = messages_,
                .seconds = seconds(),
                .seconds_to_first_violation = seconds_to_first_violation_};
  std::ranges::copy(counts_, report.counts.begin());
  std::ranges::copy(episodes_by_fault_, report.episodes_by_fault.begin());
  for (std::size_t index = 0; index < recalls_.size(); ++index) {
    std::ranges::copy(recalls_.at(index), report.recalls.at(index).begin());
  }
  return report;
}

}  // namespace cqrt::soak

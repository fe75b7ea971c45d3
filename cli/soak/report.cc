#include "cli/soak/report.h"

#include <algorithm>

namespace cqrt::soak {
namespace {

constexpr std::size_t most_messages = 20;

}  // namespace

bool Report::passed() const {
  return std::all_of(counts.begin() + static_cast<std::ptrdiff_t>(Count::lost), counts.end(),
                     [](std::uint64_t count) { return count == 0; });
}

void Tally::violation(Count count, const std::string& message, std::uint64_t amount) {
  add(count, amount);
  const std::lock_guard lock(mutex_);
  if (messages_.size() >= most_messages && count != Count::hangs) return;
  messages_.push_back(std::string(count_names.at(static_cast<std::size_t>(count))) + ": " +
                      message);
}

Report Tally::report() const {
  const std::lock_guard lock(mutex_);
  Report report{.messages = messages_};
  std::ranges::copy(counts_, report.counts.begin());
  return report;
}

}  // namespace cqrt::soak

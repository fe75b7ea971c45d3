#include "cli/soak/server/message_shelf.h"

#include <algorithm>
#include <utility>

namespace cqrt::soak {

void MessageShelf::hold(Message message, bool shared, const std::atomic<bool>& closed) {
  stage_.tally.add(Count::messages_held);
  std::vector<std::byte> copy(message.bytes().begin(), message.bytes().end());
  {
    const std::lock_guard lock(mutex_);
    held_.push_back({std::move(message), std::move(copy), shared, &closed});
  }
  stage_.notify();
}

void MessageShelf::drop(std::size_t most) {
  for (; most != 0; --most) {
    std::unique_lock lock(mutex_);
    if (held_.empty()) return;
    const Held held = std::move(held_.back());
    held_.pop_back();
    lock.unlock();  // So that drops race with each other.
    if (!std::ranges::equal(held.message.bytes(), held.copy)) {
      stage_.violation(Count::touched_buffers, "a message changed while it was held");
    }
    if (*held.closed) stage_.tally.add(Count::messages_dropped_late);
  }
}

unsigned MessageShelf::shared() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count(held_, true, &Held::shared);
}

}  // namespace cqrt::soak

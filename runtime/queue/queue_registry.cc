#include "runtime/queue/queue_registry.h"

namespace cqrt::detail {

bool QueueRegistry::add(const std::shared_ptr<QueueState>& queue) {
  const std::lock_guard lock(mutex_);
  if (!shut_) queues_.emplace(queue->id(), queue);
  return !shut_;
}

void QueueRegistry::remove(const QueueState& queue) {
  const std::lock_guard lock(mutex_);
  queues_.erase(queue.id());
  if (queues_.empty()) emptied_.notify_all();
}

std::shared_ptr<QueueState> QueueRegistry::find(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = queues_.find(id);
  return found == queues_.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<QueueState>> QueueRegistry::all() const {
  // A few at a time, so that a handler that creates a queue is not held up by a long list.
  constexpr std::size_t per_lock = 256;
  std::vector<std::shared_ptr<QueueState>> result;
  while (true) {
    if (result.capacity() - result.size() < per_lock) result.reserve(2 * result.size() + per_lock);
    const std::lock_guard lock(mutex_);
    auto next = result.empty() ? queues_.begin() : queues_.upper_bound(result.back()->id());
    for (std::size_t count = 0; count < per_lock && next != queues_.end(); ++count, ++next) {
      result.push_back(next->second);
    }
    if (next == queues_.end()) return result;
  }
}

std::shared_ptr<QueueState> QueueRegistry::after(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = queues_.upper_bound(id);
  return found == queues_.end() ? nullptr : found->second;
}

void QueueRegistry::shut() {
  const std::lock_guard lock(mutex_);
  shut_ = true;
}

bool QueueRegistry::wait_until_empty(Duration timeout) const {
  std::unique_lock lock(mutex_);
  return emptied_.wait_for(lock, timeout, [this] { return queues_.empty(); });
}

}  // namespace cqrt::detail

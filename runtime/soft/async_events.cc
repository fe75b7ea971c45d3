#include "runtime/soft/async_events.h"

#include <cerrno>
#include <utility>

namespace cqrt::soft {

void AsyncEvents::raise(const ibv_async_event& event, AsyncTally* tally) {
  const std::lock_guard lock(mutex_);
  if (ended_) return;
  entries_.push_back({event, tally});
  if (tally != nullptr) ++tally->unread;
  fd_.give(1);
}

void AsyncEvents::end() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(ended_, true)) return;
  entries_.push_back({{.element = {}, .event_type = IBV_EVENT_DEVICE_FATAL}, nullptr});
  fd_.give(1);
}

int AsyncEvents::get(ibv_async_event& event) {
  std::unique_lock lock(mutex_);
  do {
    if (ended_ && entries_.empty()) return EIO;
    lock.unlock();
    if (const int error = fd_.take(); error != 0) return error;
    lock.lock();
  } while (entries_.empty());

  const Entry entry = entries_.front();
  entries_.pop_front();
  if (entry.tally != nullptr) {
    --entry.tally->unread;
    ++entry.tally->read;
  }
  event = entry.event;
  return 0;
}

std::uint32_t AsyncEvents::withdraw(AsyncTally& tally) {
  const std::lock_guard lock(mutex_);
  if (tally.unread > 0) {
    std::erase_if(entries_, [&tally](const Entry& entry) { return entry.tally == &tally; });
    fd_.withdraw(std::exchange(tally.unread, 0));
  }
  return tally.read;
}

}  // namespace cqrt::soft

#include "runtime/soft/channel.h"

#include <cerrno>
#include <utility>

namespace cqrt::soft {

Channel::Channel() : ibv_comp_channel{} { fd = fd_.fd(); }

Channel::~Channel() {
  // Pairs with the release in wake().
  spin_until([this] { return wakes_due_.load(std::memory_order_acquire) == 0; });
}

void Channel::raise(Link& link) {
  const std::lock_guard lock(lock_);
  wakes_due_.fetch_add(1, std::memory_order_relaxed);
  if (link.unread++ == 0) append(link);
}

void Channel::wake() {
  fd_.give(1);
  wakes_due_.fetch_sub(1, std::memory_order_release);  // Pairs with the destructor's acquire.
}

int Channel::get(ibv_cq*& cq) {
  if (const int error = owner->faults.check(Call::get_cq_event)) return error;
  for (;;) {
    if (const int error = fd_.take()) return error;
    if (owner->faults.dead()) return EIO;
    const std::lock_guard lock(lock_);
    Link& first = *list_.next;
    if (&first == &list_) continue;
    unlink(first);
    if (--first.unread > 0) append(first);
    first.read.fetch_add(1, std::memory_order_relaxed);
    cq = first.cq;
    return 0;
  }
}

void Channel::withdraw(Link& link) {
  std::unique_lock lock(lock_);
  const std::uint64_t unread = std::exchange(link.unread, 0);
  if (unread > 0) unlink(link);
  lock.unlock();
  fd_.withdraw(unread);
}

void Channel::stay_ready() { fd_.give(std::uint64_t{1} << 62U); }

void Channel::append(Link& link) {
  link.previous = list_.previous;
  link.next = &list_;
  list_.previous->next = &link;
  list_.previous = &link;
}

void Channel::unlink(Link& link) {
  link.previous->next = link.next;
  link.next->previous = link.previous;
}

}  // namespace cqrt::soft

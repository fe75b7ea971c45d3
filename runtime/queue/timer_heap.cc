#include "runtime/queue/timer_heap.h"

#include <algorithm>
#include <utility>

namespace cqrt::detail {
namespace {

/// Joins two heaps, of which either may be null.
TimerNode* meld(TimerNode* one, TimerNode* other) {
  if (one == nullptr || other == nullptr) return one != nullptr ? one : other;
  if (other->due.load() < one->due.load()) std::swap(one, other);
  other->before = one;
  other->sibling = std::exchange(one->child, other);
  if (other->sibling != nullptr) other->sibling->before = other;
  return one;
}

TimerNode* take_first(TimerNode*& siblings) {
  TimerNode* const first = siblings;
  if (first != nullptr) siblings = std::exchange(first->sibling, nullptr);
  return first;
}

/// In pairs and then from the back, which is what keeps a removal logarithmic on average.
TimerNode* meld_all(TimerNode* siblings) {
  TimerNode* pairs = nullptr;
  while (TimerNode* const first = take_first(siblings)) {
    TimerNode* const pair = meld(first, take_first(siblings));
    pair->sibling = std::exchange(pairs, pair);
  }
  TimerNode* all = nullptr;
  while (TimerNode* const pair = take_first(pairs)) all = meld(all, pair);
  return all;
}

}  // namespace

void TimerHeap::add(TimerNode& timer, Time due) {
  timer.due.store(std::min(due, Time::max() - Duration(1)));  // The maximum means that it is out.
  timer.child = timer.sibling = nullptr;
  root_ = meld(root_, &timer);
}

bool TimerHeap::remove(TimerNode& timer) {
  if (timer.due.exchange(Time::max()) == Time::max()) return false;
  if (&timer == root_) {
    root_ = nullptr;
  } else {
    (timer.before->child == &timer ? timer.before->child : timer.before->sibling) = timer.sibling;
    if (timer.sibling != nullptr) timer.sibling->before = timer.before;
  }
  root_ = meld(root_, meld_all(timer.child));
  return true;
}

}  // namespace cqrt::detail

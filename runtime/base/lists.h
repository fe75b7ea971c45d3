#pragma once

// Intrusive lists, which allocate nothing. A node has a `next` pointer and is on one list at most.

#include <atomic>
#include <utility>

namespace cqrt::detail {

inline constexpr unsigned cache_line = 64;

/// Thread: one at a time.
template <typename Node>
class Fifo {
 public:
  [[nodiscard]] bool empty() const { return head_ == nullptr; }
  [[nodiscard]] Node* front() const { return head_; }

  void push(Node& node) {
    node.next = nullptr;
    (empty() ? head_ : tail_->next) = &node;
    tail_ = &node;
  }

  /// Appends, oldest first, a chain that is linked from its newest node back.
  void push_reversed(Node* newest) {
    if (newest == nullptr) return;
    Node* oldest = nullptr;
    for (Node* node = newest; node != nullptr;) {
      Node* const older = std::exchange(node->next, oldest);
      oldest = std::exchange(node, older);
    }
    (empty() ? head_ : tail_->next) = oldest;
    tail_ = newest;
  }

  /// Moves the first node to the end.
  void rotate() {
    Node* const first = head_;
    if (first->next == nullptr) return;
    head_ = std::exchange(first->next, nullptr);
    tail_ = tail_->next = first;
  }

  /// Moves all of `other` to the end.
  void splice(Fifo& other) {
    if (other.empty()) return;
    (empty() ? head_ : tail_->next) = std::exchange(other.head_, nullptr);
    tail_ = other.tail_;
  }

  /// Takes out the nodes that follow `before`, or start at the front if that is null, up to `last`.
  Fifo cut(Node* before, Node& last) {
    Fifo taken;
    taken.head_ = std::exchange(before != nullptr ? before->next : head_, last.next);
    taken.tail_ = &last;
    if (std::exchange(last.next, nullptr) == nullptr) tail_ = before;
    return taken;
  }

  /// Null if empty.
  Node* pop() { return empty() ? nullptr : std::exchange(head_, head_->next); }

 private:
  Node* head_ = nullptr;
  Node* tail_ = nullptr;
};

/// Lock-free: any thread pushes, and a consumer takes all at once. An empty inbox can be marked,
/// and the next producer learns of the mark: its users take it to mean "closed" or "idle".
///
/// Every operation is seq_cst. A push pairs with the take that reads the node, and users also pair
/// it with a flag of their own: push-then-read-flag against set-flag-then-look.
template <typename Node>
class Inbox {
 public:
  /// Returns whether the inbox was marked, which it no longer is.
  bool push(Node& node) {
    void* seen = newest_.load(std::memory_order_relaxed);  // A guess; the exchange checks it.
    do {
      node.next = node_at(seen);
    } while (!newest_.compare_exchange_weak(seen, &node));
    return seen == this;
  }

  /// Returns false, and pushes nothing, if the inbox is marked.
  bool push_unless_marked(Node& node) {
    void* seen = newest_.load(std::memory_order_relaxed);  // A guess; the exchange checks it.
    do {
      if (seen == this) return false;
      node.next = static_cast<Node*>(seen);
    } while (!newest_.compare_exchange_weak(seen, &node));
    return true;
  }

  [[nodiscard]] bool empty() const { return node_at(newest_.load()) == nullptr; }

  /// Neither pushed to nor marked, which takes one comparison.
  [[nodiscard]] bool untouched() const { return newest_.load() == nullptr; }

  /// Leaves a mark in place.
  void take_all(Fifo<Node>& into) {
    if (!empty()) into.push_reversed(static_cast<Node*>(newest_.exchange(nullptr)));
  }

  void take_all_and_mark(Fifo<Node>& into) { into.push_reversed(node_at(newest_.exchange(this))); }

  bool mark_if_empty() {
    void* expected = nullptr;
    return newest_.compare_exchange_strong(expected, this);
  }

 private:
  Node* node_at(void* value) const { return value == this ? nullptr : static_cast<Node*>(value); }

  std::atomic<void*> newest_ = nullptr;  // The inbox's own address is the mark.
};

}  // namespace cqrt::detail

#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <span>

namespace cqrt {

namespace detail {
struct Access;
struct BatchBuffer;
}  // namespace detail

class QueueRef;

/// Owns the entries of a Batch after its handler has returned. When a queue's leases hold `depth`
/// entries or more, the queue is paused: it is not polled until you drop some. Other queues go on.
/// Each lease keeps a whole 3 KiB buffer, however few entries it has.
///
/// Thread: move or drop it on any thread. Lifetime: may outlive its queue and the Runtime.
class Lease {
 public:
  Lease() = default;
  Lease(Lease&& other) noexcept;
  Lease& operator=(Lease&& other) noexcept;
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  [[nodiscard]] const ibv_wc* begin() const noexcept { return entries_.data(); }
  [[nodiscard]] const ibv_wc* end() const noexcept { return entries_.data() + entries_.size(); }
  [[nodiscard]] std::size_t size() const noexcept { return entries_.size(); }
  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  const ibv_wc& operator[](std::size_t index) const noexcept { return entries_[index]; }

 private:
  friend class Batch;

  std::span<const ibv_wc> entries_;
  detail::BatchBuffer* buffer_ = nullptr;
  std::shared_ptr<void> queue_;
};

/// The completions that one poll of a queue gave: one or more, in CQ order, and not copied.
///
/// Thread and lifetime: valid until the handler returns.
class Batch {
 public:
  [[nodiscard]] const ibv_wc* begin() const noexcept { return entries_; }
  [[nodiscard]] const ibv_wc* end() const noexcept { return entries_ + size(); }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  const ibv_wc& operator[](std::size_t index) const noexcept { return entries_[index]; }

  [[nodiscard]] QueueRef queue() const noexcept;
  /// Keeps the entries valid until the Lease is dropped, with no copy and no allocation.
  [[nodiscard]] Lease keep() const noexcept;

 private:
  friend struct detail::Access;
  Batch(const ibv_wc* entries, std::size_t size) : entries_(entries), size_(size) {}

  const ibv_wc* entries_;
  std::size_t size_;
};

}  // namespace cqrt

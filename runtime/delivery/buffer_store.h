#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "runtime/base/lists.h"
#include "runtime/delivery/batch_buffer.h"

namespace cqrt::detail {

/// A core's buffers. Its queues borrow them only while they have work, so an idle queue holds none.
/// The store grows to the most that were ever out at once, and then allocates no more.
///
/// Thread: `give_back` from any; the rest from the core.
class BufferStore {
 public:
  /// Gives memory aligned to a cache line, or null.
  using Allocate = std::function<std::shared_ptr<void>(std::size_t bytes)>;

  explicit BufferStore(Allocate allocate) : allocate_(std::move(allocate)) {}

  /// The buffer to poll into: the same one until it is claimed. Null if memory has run out.
  BatchBuffer* spare() { return spare_ != nullptr ? spare_ : refill(); }
  void claim_spare() { spare_ = nullptr; }

  void give_back(BatchBuffer& buffer) { returned_.push(buffer); }

 private:
  BatchBuffer* refill() noexcept;

  BatchBuffer* spare_ = nullptr;
  Fifo<Task> free_;
  std::size_t made_ = 0;
  std::span<std::byte> unused_;  // Of the newest slab.
  std::vector<std::shared_ptr<void>> slabs_;
  Allocate allocate_;
  alignas(cache_line) Inbox<Task> returned_;
};

}  // namespace cqrt::detail

#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

#include "runtime/base/lists.h"
#include "runtime/base/reactor.h"
#include "runtime/delivery/batch_buffer.h"

namespace cqrt::detail {

/// The memory of some buffers, which is allocated and freed in one piece.
struct Slab {
  std::shared_ptr<void> memory;
  unsigned free_buffers = 0;  ///< As the last trim counted them.
};

/// A core's buffers. Its queues borrow them only while they have work, so an idle queue holds none.
/// The store grows to the most that are out at once, and gives back what a peak has left over.
///
/// Thread: `give_back` from any. A store is either the core's, which alone calls `spare` and
/// `claim_spare`, or shared, so that any thread calls `claim_shared`.
class BufferStore final : private Mail {
 public:
  /// Gives memory aligned to a cache line, or null.
  using Allocate = std::function<std::shared_ptr<void>(std::size_t bytes)>;

  /// The loop behind `helper` frees the surplus, which is too slow for the core.
  BufferStore(Allocate allocate, Reactor& core, Mailbox& helper)
      : allocate_(std::move(allocate)), core_(core), helper_(helper) {}

  /// The buffer to poll into: the same one until it is claimed. Null if memory has run out.
  BatchBuffer* spare() { return spare_ != nullptr ? spare_ : refill(); }
  [[nodiscard]] bool has_spare() const { return spare_ != nullptr; }
  void claim_spare() { spare_ = nullptr; }
  /// Both in one, under a lock that the core takes only to trim.
  BatchBuffer* claim_shared() noexcept;

  void give_back(BatchBuffer& buffer) {
    if (returned_.push(buffer)) [[unlikely]] {
      core_.mailbox().send(*this);
    }
  }

 private:
  BatchBuffer* refill() noexcept;
  bool add_slab() noexcept;
  void deliver() noexcept override;  // The store has grown, or a buffer has come back.
  void trim_later() noexcept;
  void trim() noexcept;
  void set_aside_free_slabs();

  BatchBuffer* spare_ = nullptr;
  Fifo<StrandTask> free_;
  std::size_t made_ = 0;
  std::span<std::byte> unused_;  // Of the newest slab.
  std::list<Slab> slabs_;
  std::list<Slab> surplus_;  // The next trim frees these, unless they are needed before.
  bool trimming_ = false;    // A timer is set, or `returned_` is marked, or the mail is sent.
  std::mutex mutex_;
  Allocate allocate_;
  Reactor& core_;
  Mailbox& helper_;
  alignas(cache_line) Inbox<StrandTask> returned_;
};

}  // namespace cqrt::detail

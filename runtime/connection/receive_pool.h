#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "runtime/base/lists.h"
#include "runtime/base/services.h"

namespace cqrt::detail {

class Recipient;

/// A receive buffer that is neither posted nor held. Its link is in its own first bytes.
struct FreeBuffer {
  FreeBuffer* next;
};

/// Buffers that have come back, and what their queue has seen since it last told the pool.
struct Returns {
  Fifo<FreeBuffer> buffers;
  unsigned count = 0;     ///< Of `buffers`.
  unsigned entries = 0;   ///< Receives that have completed.
  unsigned messages = 0;  ///< Those of them that succeeded.
};

/// Registered buffers for receives, which it keeps posted to an SRQ or a QP.
///
/// Thread: any. Lifetime: shared by the host's handles and by its recipients.
class ReceivePool {
 public:
  struct Shape {
    unsigned buffers;
    unsigned size;
    /// How many receives are posted or in a CQ at a time, and so the room that a CQ needs for them.
    unsigned window;
    /// Buffers gather until there are this many to post, unless half the window is empty.
    unsigned list;
  };

  ReceivePool(const ReceivePool&) = delete;
  ReceivePool& operator=(const ReceivePool&) = delete;
  virtual ~ReceivePool();

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::uint32_t lkey() const { return lkey_; }
  [[nodiscard]] bool owns(std::uint64_t address) const {
    return address - reinterpret_cast<std::uintptr_t>(memory_) < bytes_;
  }

  /// Takes the buffers back, and posts what it can.
  void settle(Returns returns) noexcept;

 protected:
  /// Posts nothing yet. Throws Error, starting with `label`.
  ReceivePool(std::shared_ptr<Services> services, ibv_pd* pd, Shape shape,
              const std::string& label);

  /// The device may still write to the buffers, so they must never be freed.
  void leak() { region_ = nullptr; }

  // These need the mutex.
  void take_back(Returns& returns);
  void refill();
  [[nodiscard]] unsigned fewest_posted() const { return fewest_posted_; }

  // NOLINTBEGIN(readability-identifier-naming): they are private to the two kinds of pool.
  const std::shared_ptr<Services> services_;
  mutable std::mutex mutex_;         // For all that follows.
  Recipient* recipients_ = nullptr;  // The first, which links to the others.
  unsigned posted_ = 0;
  unsigned spare_ = 0;
  std::uint64_t messages_ = 0;
  std::uint64_t refills_ = 0;
  int error_ = 0;  // Of the last refill.
  bool stopped_ = false;
  // NOLINTEND(readability-identifier-naming)

 private:
  friend class Recipient;

  // These run under the mutex.
  virtual int post(ibv_recv_wr& first, ibv_recv_wr*& refused) = 0;
  virtual void after_refill() = 0;

  void post_spares(unsigned count);

  const Shape shape_;
  std::size_t bytes_;
  std::byte* memory_;
  ibv_mr* region_ = nullptr;
  std::uint32_t lkey_ = 0;
  unsigned fewest_posted_ = shape_.window;
  Fifo<FreeBuffer> spares_;
};

}  // namespace cqrt::detail

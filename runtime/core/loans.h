#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "runtime/base/lists.h"
#include "runtime/core/loan.h"
#include "runtime/delivery/buffer_store.h"

namespace cqrt::detail {

/// A core's loans. They are made as needed and used again, so a queue that is not lent pays for
/// none.
///
/// Thread: `completions` and `buffers` from any; the rest from the core.
class Loans {
 public:
  Loans(BufferStore::Allocate allocate, Reactor& core, Mailbox& helper)
      : buffers(std::move(allocate), core, helper) {}
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans();

  /// Makes the first loan and maps the first buffers, before any completion needs them.
  void prepare(QueueSet& home);
  /// Null if too many are out, or memory has run out.
  Loan* take(QueueSet& home) noexcept;
  void put_back(Loan& loan) { unused_.push(loan); }

  /// What borrowers have polled.
  [[nodiscard]] std::uint64_t completions() const;

  /// What borrowers poll into. They are the home core's, which a Lease keeps alive.
  BufferStore buffers;

 private:
  // The release in `take` pairs with the acquire in `completions`.
  std::atomic<Loan*> newest_ = nullptr;
  unsigned made_ = 0;
  Fifo<Loan> unused_;
};

}  // namespace cqrt::detail

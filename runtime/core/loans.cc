#include "runtime/core/loans.h"

#include <new>

namespace cqrt::detail {
namespace {

/// A borrower polls each of its queues in every round. Beyond this many, it is better that the core
/// sorts out which of them have work.
constexpr unsigned most_loans = 256;

}  // namespace

Loans::~Loans() {
  for (Loan* loan = newest_.load(); loan != nullptr;) {
    Loan* const older = loan->older;
    delete std::exchange(loan, older);
  }
}

void Loans::prepare(QueueSet& home) {
  if (Loan* const loan = take(home)) put_back(*loan);
  if (BatchBuffer* const buffer = buffers.claim_shared()) buffers.give_back(*buffer);
}

Loan* Loans::take(QueueSet& home) noexcept {
  if (!unused_.empty() || made_ == most_loans) return unused_.pop();
  auto* const loan = new (std::nothrow) Loan(home, newest_.load(std::memory_order_relaxed));
  if (loan == nullptr) return nullptr;
  ++made_;
  newest_.store(loan, std::memory_order_release);
  return loan;
}

std::uint64_t Loans::completions() const {
  std::uint64_t sum = 0;
  for (const Loan* loan = newest_.load(std::memory_order_acquire); loan; loan = loan->older) {
    sum += loan->completions.get();
  }
  return sum;
}

}  // namespace cqrt::detail

#include "runtime/connection/recipient.h"

#include "runtime/connection/endpoint_state.h"

namespace cqrt::detail {

void Recipient::join(std::shared_ptr<ReceivePool> pool, ReturnTray& tray) {
  const std::lock_guard lock(pool->mutex_);
  place_ = &pool->recipients_;
  next_ = std::exchange(*place_, this);
  if (next_ != nullptr) next_->place_ = &next_;
  tray_ = &tray;
  lkey_ = pool->lkey();
  shares_.pool = std::move(pool);
}

void Recipient::leave() noexcept {
  if (std::exchange(tray_, nullptr) == nullptr) return;
  Shares last;
  const std::lock_guard lock(shares_.pool->mutex_);
  left_ = true;
  shares_.endpoint = endpoint_.shared_from_this();
  last = part_if_done();
}

void Recipient::give_back_from_elsewhere(std::uint64_t address) noexcept {
  if (fork_.in_child()) return;  // The SRQ or QP is the parent's too.
  Returns returns{.buffers = {}, .count = 1};
  returns.buffers.push(*new (reinterpret_cast<void*>(address)) FreeBuffer);
  ReceivePool& pool = *shares_.pool;
  Shares last;
  const std::lock_guard lock(pool.mutex_);
  dropped_elsewhere_.add();
  pool.take_back(returns);
  pool.refill();
  last = part_if_done();
}

Recipient::Shares Recipient::part_if_done() {
  if (!left_ || held() != 0) return {};
  *place_ = next_;
  if (next_ != nullptr) next_->place_ = place_;
  return std::move(shares_);
}

}  // namespace cqrt::detail

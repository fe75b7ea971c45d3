// The parts of <cqrt/entries.h> that are not in the header.

#include <cqrt/entries.h>

#include "runtime/delivery/entries_handler.h"
#include "runtime/device/adapter_clock.h"
#include "runtime/queue/queue_state.h"

namespace cqrt {

std::optional<std::chrono::nanoseconds> Entry::timestamp() const noexcept {
  if (cursor_->clock_khz == 0 || status() != IBV_WC_SUCCESS) return std::nullopt;
  return detail::in_nanoseconds(ibv_wc_read_completion_ts(cq_), cursor_->clock_khz);
}

QueueRef Entries::queue() const noexcept {
  detail::Consumer::Owner& owner = static_cast<detail::FullCursor*>(state_)->consumer->owner();
  return detail::Access::make<QueueRef>(static_cast<detail::QueueState&>(owner).shared_from_this());
}

}  // namespace cqrt

#include "runtime/retire/retirements.h"

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/retire/retirement.h"

namespace cqrt::detail {

std::error_code Retirements::retire(const std::shared_ptr<QueueState>& queue, ibv_qp* qp,
                                    std::function<void(std::error_code)> done,
                                    Duration limit) noexcept {
  if (!queue->lifecycle.try_hold(Hold::retire)) return errno_code(ECANCELED);
  ibv_cq* const cq = queue->cq.handle();
  if (qp->send_cq != cq && qp->recv_cq != cq) {
    queue->release(Hold::retire);
    return errno_code(EINVAL);
  }

  // The QP is moved to the error state even if its other CQ cannot be watched.
  std::shared_ptr<QueueState> other;
  ibv_cq* const other_cq = qp->send_cq == cq ? qp->recv_cq : qp->send_cq;
  if (other_cq != nullptr && other_cq != cq) {
    other =
        std::static_pointer_cast<QueueState>(queue->cq.device().events()->find_listener(other_cq));
    if (other && !other->lifecycle.try_hold(Hold::retire)) other = nullptr;
  }

  reactor().mailbox().post(
      [retirement = std::make_shared<Retirement>(*this, queue, std::move(other), qp,
                                                 std::move(done), limit)] { retirement->start(); });
  return {};
}

bool Retirements::claim_marker(const ibv_wc& entry) {
  if (!ids_.is_marker(entry.wr_id)) return false;
  reactor().mailbox().post([this, wr_id = entry.wr_id] {
    const auto found = markers_.find(wr_id);
    if (found == markers_.end()) return;
    const std::shared_ptr<Retirement> retirement = found->second.retirement;
    release_marker(wr_id);
    retirement->on_marker(wr_id);
  });
  return true;
}

std::optional<std::uint64_t> Retirements::reserve_marker(
    const QueueState& queue, const std::shared_ptr<Retirement>& retirement, bool& waiting) {
  Room& room = rooms_[queue.id()];
  room.size = queue.cq.marker_room();
  if (room.used >= room.size) {
    if (!std::exchange(waiting, true)) room.waiters.push_back({retirement, &waiting});
    return std::nullopt;
  }
  ++room.used;
  const std::uint64_t wr_id = ids_.issue();
  markers_.emplace(wr_id, Marker{queue.id(), retirement});
  return wr_id;
}

void Retirements::release_marker(std::uint64_t wr_id) {
  const auto marker = markers_.extract(wr_id);
  if (marker.empty()) return;
  const std::uint64_t queue = marker.mapped().queue;
  Room& room = rooms_.at(queue);
  --room.used;
  if (!room.waiters.empty()) {
    // In a message, since the caller may itself be a retirement that is advancing.
    reactor().mailbox().post([this, queue] { offer_room(queue); });
  } else if (room.used == 0) {
    rooms_.erase(queue);
  }
}

void Retirements::offer_room(std::uint64_t queue) {
  for (auto found = rooms_.find(queue); found != rooms_.end(); found = rooms_.find(queue)) {
    Room& room = found->second;
    if (room.waiters.empty() && room.used == 0) {
      rooms_.erase(found);
      return;
    }
    if (room.waiters.empty() || room.used >= room.size) return;
    const Waiter waiter = std::move(room.waiters.front());
    room.waiters.pop_front();
    *waiter.waiting = false;
    waiter.retirement->advance();
  }
}

}  // namespace cqrt::detail

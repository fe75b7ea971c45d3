#include "runtime/retire/retirements.h"

#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/retire/retirement.h"

namespace cqrt::detail {
namespace {

constexpr unsigned warnings_at_once = 8;

}  // namespace

std::error_code Retirements::retire(const std::shared_ptr<QueueState>& queue,
                                    RetireRequest request) {
  auto retirement = std::make_shared<Retirement>(*this, std::move(request));
  if (const int error = retirement->hold_queues(queue); error != 0) return errno_code(error);
  retirement->send_off();
  return {};
}

void Retirements::note_return(std::uint64_t wr_id) {
  reactor().mailbox().post([this, wr_id] {
    const auto found = markers_.find(wr_id);
    if (found == markers_.end()) return;
    Poster* const poster = found->second.poster;
    release_marker(wr_id);
    if (poster != nullptr) poster->on_marker(wr_id);
  });
}

std::optional<std::uint64_t> Retirements::reserve_marker(QueueState& queue, Poster& poster,
                                                         Place& place) {
  Room& room = rooms_[queue.id()];
  room.size = queue.cq.marker_room();
  if (room.used >= room.size) {
    if (!place) place = room.line.insert(room.line.end(), {&poster, &place});
    return std::nullopt;
  }
  ++room.used;
  leave_line(queue, place);
  queue.markers_in_flight.fetch_add(1);
  const std::uint64_t wr_id = ids_.issue();
  markers_.emplace(wr_id, Marker{queue.shared_from_this(), &poster});
  return wr_id;
}

void Retirements::leave_line(const QueueState& queue, Place& place) {
  if (!place) return;
  rooms_.at(queue.id()).line.erase(*std::exchange(place, std::nullopt));
  forget_if_unused(queue.id());
}

void Retirements::release_marker(std::uint64_t wr_id) {
  const auto marker = markers_.extract(wr_id);
  if (marker.empty()) return;
  marker.mapped().queue->markers_in_flight.fetch_sub(1);
  const std::uint64_t queue = marker.mapped().queue->id();
  Room& room = rooms_.at(queue);
  --room.used;
  // In a mail, since the caller may itself be a retirement that is advancing.
  if (!room.line.empty()) reactor().mailbox().post([this, queue] { offer_room(queue); });
  forget_if_unused(queue);
}

void Retirements::give_up_marker(std::uint64_t wr_id) {
  Marker& marker = markers_.at(wr_id);
  marker.poster = nullptr;
  fence_for_cqrt(*marker.queue, [this, wr_id] {
    reactor().mailbox().post([this, wr_id] { release_marker(wr_id); });
  });
}

void Retirements::offer_room(std::uint64_t queue) {
  for (auto found = rooms_.find(queue); found != rooms_.end(); found = rooms_.find(queue)) {
    Room& room = found->second;
    if (room.line.empty() || room.used >= room.size) return;
    const Waiter waiter = room.line.front();
    room.line.pop_front();
    waiter.place->reset();
    forget_if_unused(queue);
    waiter.poster->on_room();
  }
}

void Retirements::forget_if_unused(std::uint64_t queue) {
  const Room& room = rooms_.at(queue);
  if (room.used == 0 && room.line.empty()) rooms_.erase(queue);
}

void Retirements::warn(const std::string& text) {
  if (const Time now = Clock::now(); now - warnings_began_ >= stall_limit.load()) {
    warnings_began_ = now;
    warnings_ = 0;
  }
  if (++warnings_ <= warnings_at_once) services_->log.write(LogLevel::warning, text);
}

}  // namespace cqrt::detail

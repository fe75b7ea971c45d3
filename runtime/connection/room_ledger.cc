#include "runtime/connection/room_ledger.h"

#include <algorithm>
#include <utility>

namespace cqrt::detail {
namespace {

constexpr std::uintptr_t unused_kind = 1;  // No SRQ has that address.
// The room for endpoints on a new CQ. An entry pins 64 bytes on mlx5.
constexpr std::uint64_t least_room = 1024;
constexpr std::uint64_t most_room = 65'536;

std::uintptr_t kind_of(const RoomLedger::Need& need) {
  return reinterpret_cast<std::uintptr_t>(need.srq);
}

}  // namespace

RoomLedger::Id RoomLedger::find(unsigned core, const Need& need, unsigned spread,
                                const std::function<bool(Id)>& take) const {
  const std::set<Offer>& offers = cores_[core].offers;
  const auto roomiest = [&](std::uintptr_t kind, std::int64_t entries) -> Id {
    for (auto each = offers.lower_bound({kind, INT64_MIN, 0});
         each != offers.end() && each->kind == kind && each->taken + entries <= 0; ++each) {
      if (take(each->id)) return each->id;
    }
    return 0;
  };
  if (const Id id = roomiest(unused_kind, std::int64_t{need.entries} + need.srq_entries)) return id;
  return offers.size() < spread ? 0 : roomiest(kind_of(need), need.entries);
}

unsigned RoomLedger::depth_for(unsigned core, const Need& need, unsigned spread,
                               unsigned deepest) const {
  const Core& own = cores_[core];
  const std::uint64_t room = own.offers.size() < spread
                                 ? least_room
                                 : std::clamp(own.depth / spread, least_room, most_room);
  return static_cast<unsigned>(std::min<std::uint64_t>(
      need.srq_entries + std::max<std::uint64_t>(room, need.entries), deepest));
}

void RoomLedger::add(Id id, unsigned core, unsigned depth) {
  const Offer offer{unused_kind, -std::int64_t{depth}, id};
  std::set<Offer> made{offer};  // First, so that a failure changes nothing.
  cqs_.emplace(id, Cq{core, depth, offer});
  cores_[core].offers.merge(made);
  cores_[core].depth += depth;
}

void RoomLedger::amend(Cq& cq, Offer offer) {
  std::set<Offer>& offers = cores_[cq.core].offers;
  auto node = offers.extract(std::exchange(cq.offer, offer));
  node.value() = offer;
  offers.insert(std::move(node));
}

void RoomLedger::reserve(Id id, const Need& need) {
  Cq& cq = cqs_.at(id);
  ++endpoints_[cq.core];
  const unsigned for_srq = cq.endpoints++ == 0 ? need.srq_entries : 0;
  amend(cq, {kind_of(need), cq.offer.taken + need.entries + for_srq, id});
}

void RoomLedger::give_back(Id id, unsigned entries) {
  Cq& cq = cqs_.at(id);
  --endpoints_[cq.core];
  amend(cq, --cq.endpoints == 0 ? Offer{unused_kind, -std::int64_t{cq.depth}, id}
                                : Offer{cq.offer.kind, cq.offer.taken - entries, id});
}

void RoomLedger::remove(Id id) {
  const Cq cq = cqs_.extract(id).mapped();
  cores_[cq.core].offers.erase(cq.offer);
  cores_[cq.core].depth -= cq.depth;
  endpoints_[cq.core] -= cq.endpoints;
}

}  // namespace cqrt::detail

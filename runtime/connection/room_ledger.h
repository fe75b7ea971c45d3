#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <vector>

namespace cqrt::detail {

/// How much of each CQ of a SharedQueues is reserved. A CQ's endpoints share one SRQ, or have none.
///
/// Thread: one at a time.
class RoomLedger {
 public:
  using Id = std::uint64_t;

  struct Need {
    unsigned entries = 0;
    const void* srq = nullptr;
    unsigned srq_entries = 0;  ///< Reserved once on each CQ, since all could complete there.
  };

  explicit RoomLedger(unsigned cores) : cores_(cores), endpoints_(cores) {}

  [[nodiscard]] const std::vector<unsigned>& endpoints_by_core() const { return endpoints_; }

  /// The CQ of that core which should take the endpoint, or zero if a new one should. No CQ gets a
  /// second endpoint until the core has `spread` CQs. `take` may refuse a CQ.
  [[nodiscard]] Id find(unsigned core, const Need& need, unsigned spread,
                        const std::function<bool(Id)>& take) const;
  /// The depth for that new one. It grows with the core's CQs, so that they stay few.
  [[nodiscard]] unsigned depth_for(unsigned core, const Need& need, unsigned spread,
                                   unsigned deepest) const;

  void add(Id id, unsigned core, unsigned depth);
  /// The rest allocate nothing.
  void reserve(Id id, const Need& need);
  void give_back(Id id, unsigned entries);
  [[nodiscard]] bool unused(Id id) const { return cqs_.at(id).endpoints == 0; }
  void remove(Id id);

 private:
  struct Offer {
    // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with zero.
    std::strong_ordering operator<=>(const Offer&) const = default;

    std::uintptr_t kind;  // Its SRQ, or `unused_kind`.
    std::int64_t taken;   // Less its depth, so that the roomiest comes first.
    Id id;
  };
  struct Cq {
    unsigned core;
    unsigned depth;
    Offer offer;
    unsigned endpoints = 0;
  };
  struct Core {
    std::set<Offer> offers;
    std::uint64_t depth = 0;  // Of all its CQs.
  };

  void amend(Cq& cq, Offer offer);

  std::map<Id, Cq> cqs_;
  std::vector<Core> cores_;
  std::vector<unsigned> endpoints_;
};

}  // namespace cqrt::detail

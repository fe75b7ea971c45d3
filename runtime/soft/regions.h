#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

namespace cqrt::soft {

/// The addresses that a key opens. A default one opens none.
struct Grant {
  [[nodiscard]] bool covers(const ibv_sge& range) const {
    const std::uint64_t offset = range.addr - begin;
    return range.lkey == key && offset < length && range.length <= length - offset;
  }

  std::uint32_t key = 0;
  std::uint64_t begin = 0;
  std::uint64_t length = 0;
};

/// A device's memory regions, by key. Slots never move, so checking a key takes no lock.
///
/// Thread: add() and remove() need the device's mutex; the rest runs anywhere. A QP may use a grant
/// while it holds its send lock, having seen under that lock that removals() is as it was before
/// the grant.
class Regions {
 public:
  static constexpr std::uint32_t capacity = 1U << 20U;
  /// What remove() returns in place of a QP number.
  static constexpr std::uint32_t no_visitor = 0;
  static constexpr std::uint32_t many_visitors = ~0U;

  /// Returns the new key, or 0 when the table is full.
  std::uint32_t add(const ibv_mr& mr, unsigned access);
  /// Returns the QP that has used the key remotely, and so may still be copying.
  std::uint32_t remove(std::uint32_t key);

  [[nodiscard]] std::uint64_t removals() const { return removals_; }

  [[nodiscard]] Grant grant(std::uint32_t key, const ibv_pd* pd, unsigned access) const {
    const Slot* slot = find(key);
    return slot != nullptr ? slot->grant(key, pd, access) : Grant{};
  }

  [[nodiscard]] bool allows(const ibv_sge& range, const ibv_pd* pd, unsigned access) const {
    return range.length == 0 || grant(range.lkey, pd, access).covers(range);
  }

  [[nodiscard]] Grant grant_remote(std::uint32_t key, const ibv_pd* pd, unsigned access,
                                   std::uint32_t visitor) {
    Slot* slot = find(key);
    if (slot == nullptr) return {};
    // Sequentially consistent, as in remove(): it sees this visitor, or this sees the key gone.
    std::uint32_t known = slot->visitor;
    if (known != visitor && known != many_visitors) [[unlikely]] {
      if (known != no_visitor || !slot->visitor.compare_exchange_strong(known, visitor)) {
        slot->visitor = many_visitors;
      }
    }
    return slot->grant(key, pd, access);
  }

 private:
  // A key is a slot's index, then a generation that makes the slot's earlier keys invalid.
  static constexpr unsigned generation_bits = 12;
  static constexpr std::uint32_t chunk_size = 1U << 10U;

  // The fields are atomic because a request with a stale key can race with the slot's reuse.
  struct Slot {
    [[nodiscard]] Grant grant(std::uint32_t shown, const ibv_pd* user, unsigned wanted) const {
      // Loading the key pairs with its store in add(), which comes after the other fields.
      if (key != shown || pd != user || (access & wanted) != wanted) return {};
      return {shown, begin, length};
    }

    std::atomic<std::uint32_t> key = 0;
    std::atomic<unsigned> access = 0;
    std::atomic<const ibv_pd*> pd = nullptr;
    std::atomic<std::uint64_t> begin = 0;
    std::atomic<std::uint64_t> length = 0;
    std::atomic<std::uint32_t> visitor = no_visitor;
    std::uint32_t generation = 0;
  };
  using Chunk = std::array<Slot, chunk_size>;

  [[nodiscard]] Slot* find(std::uint32_t key) const {
    const std::uint32_t index = key >> generation_bits;
    // Pairs with the release in add().
    Chunk* chunk = chunks_[index / chunk_size].load(std::memory_order_acquire);
    return chunk == nullptr ? nullptr : &(*chunk)[index % chunk_size];
  }

  std::atomic<std::uint64_t> removals_ = 0;
  std::array<std::atomic<Chunk*>, capacity / chunk_size> chunks_{};
  std::vector<std::unique_ptr<Chunk>> owned_chunks_;
  std::vector<std::uint32_t> free_indices_;
};

}  // namespace cqrt::soft

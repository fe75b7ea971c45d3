#include "runtime/soft/regions.h"

namespace cqrt::soft {

std::uint32_t Regions::add(const ibv_mr& mr, unsigned access) {
  if (free_indices_.empty()) {
    const std::size_t number = owned_chunks_.size();
    if (number == chunks_.size()) return 0;
    free_indices_.reserve((number + 1) * chunk_size);  // So that remove() cannot fail.
    owned_chunks_.push_back(std::make_unique<Chunk>());
    // Pairs with the acquire in find().
    chunks_[number].store(owned_chunks_.back().get(), std::memory_order_release);
    for (std::uint32_t offset = chunk_size; offset-- > 0;) {
      free_indices_.push_back(number * chunk_size + offset);
    }
  }
  const std::uint32_t base = free_indices_.back() << generation_bits;
  free_indices_.pop_back();

  Slot& slot = *find(base);
  slot.generation = slot.generation % ((1U << generation_bits) - 1) + 1;  // No key is 0.
  slot.access = access;
  slot.pd = mr.pd;
  slot.begin = reinterpret_cast<std::uintptr_t>(mr.addr);
  slot.length = mr.length;
  slot.visitor = no_visitor;
  return slot.key = base | slot.generation;
}

std::uint32_t Regions::remove(std::uint32_t key) {
  Slot& slot = *find(key);
  slot.key = ~key;  // Names another slot, so no request that leads here can match it.
  ++removals_;
  free_indices_.push_back(key >> generation_bits);
  return slot.visitor;
}

}  // namespace cqrt::soft

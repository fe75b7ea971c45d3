#include "runtime/delivery/buffer_store.h"

#include <new>

namespace cqrt::detail {
namespace {

constexpr std::size_t slab_bytes = std::size_t{128} * 1024;
constexpr unsigned fewest_in_circulation = 12;

}  // namespace

BatchBuffer* BufferStore::refill() noexcept {
  // With a few in circulation they come back in groups, and not a cache miss at a time.
  if (free_.empty() && made_ >= fewest_in_circulation) returned_.take_all(free_);
  if (Task* const used = free_.pop()) return spare_ = static_cast<BatchBuffer*>(used);

  if (unused_.size() < sizeof(BatchBuffer)) {
    try {
      std::shared_ptr<void> slab = allocate_(slab_bytes);
      if (!slab) return nullptr;
      slabs_.push_back(std::move(slab));
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
    unused_ = {static_cast<std::byte*>(slabs_.back().get()), slab_bytes};
  }
  ++made_;
  spare_ = new (unused_.data()) BatchBuffer;
  spare_->store = this;
  unused_ = unused_.subspan(sizeof(BatchBuffer));
  return spare_;
}

}  // namespace cqrt::detail

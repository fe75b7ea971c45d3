#include "runtime/delivery/buffer_store.h"

#include <new>

namespace cqrt::detail {
namespace {

constexpr std::size_t slab_bytes = std::size_t{128} * 1024;
constexpr unsigned buffers_per_slab = slab_bytes / sizeof(BatchBuffer);
constexpr unsigned fewest_in_circulation = 12;
/// A store of this size is never trimmed, so ordinary traffic sets no timer.
constexpr std::size_t slabs_kept = 8;
constexpr Duration trim_period = std::chrono::milliseconds(250);

Slab& slab_of(const StrandTask& buffer) { return *static_cast<const BatchBuffer&>(buffer).slab; }

}  // namespace

BatchBuffer* BufferStore::refill() noexcept {
  // With a few in circulation they come back in groups, and not a cache miss at a time.
  if (free_.empty() && made_ >= fewest_in_circulation) returned_.take_all(free_);
  if (StrandTask* const used = free_.pop()) return spare_ = static_cast<BatchBuffer*>(used);

  if (unused_.size() < sizeof(BatchBuffer) && !add_slab()) return nullptr;
  ++made_;
  spare_ = new (unused_.data()) BatchBuffer;
  spare_->store = this;
  spare_->slab = &slabs_.back();
  unused_ = unused_.subspan(sizeof(BatchBuffer));
  return spare_;
}

BatchBuffer* BufferStore::claim_shared() noexcept {
  const std::lock_guard lock(mutex_);
  BatchBuffer* const buffer = spare();
  claim_spare();
  return buffer;
}

bool BufferStore::add_slab() noexcept {
  try {
    if (surplus_.empty()) {
      std::shared_ptr<void> memory = allocate_(slab_bytes);
      if (!memory) return false;
      surplus_.push_back({std::move(memory)});
    }
  } catch (const std::bad_alloc&) {
    return false;
  }
  slabs_.splice(slabs_.end(), surplus_, surplus_.begin());
  unused_ = {static_cast<std::byte*>(slabs_.back().memory.get()), slab_bytes};
  if (slabs_.size() > slabs_kept && !std::exchange(trimming_, true)) core_.mailbox().send(*this);
  return true;
}

void BufferStore::deliver() noexcept {
  const std::lock_guard lock(mutex_);
  trim_later();
}

void BufferStore::trim_later() noexcept {
  try {
    core_.timers().after(trim_period, [this] { trim(); });
    trimming_ = true;
  } catch (const std::bad_alloc&) {
    trimming_ = false;  // The next new slab tries again.
  }
}

void BufferStore::trim() noexcept {
  const std::lock_guard lock(mutex_);
  try {
    if (!surplus_.empty()) helper_.post([freed = std::exchange(surplus_, {})] {});
  } catch (const std::bad_alloc&) {
    // They were freed here instead.
  }
  set_aside_free_slabs();
  trimming_ = !surplus_.empty() || slabs_.size() > slabs_kept;
  // While the host holds the rest there is nothing to wake for, until a buffer comes back.
  if (trimming_ && (!surplus_.empty() || !returned_.mark_if_empty())) trim_later();
}

void BufferStore::set_aside_free_slabs() {
  returned_.take_all(free_);
  for (Slab& slab : slabs_) slab.free_buffers = 0;
  for (const StrandTask* buffer = free_.front(); buffer != nullptr; buffer = buffer->next) {
    ++slab_of(*buffer).free_buffers;
  }
  for (auto next = slabs_.begin(); next != slabs_.end();) {
    const auto slab = next++;
    if (slab->free_buffers == buffers_per_slab && slabs_.size() > slabs_kept) {
      surplus_.splice(surplus_.end(), slabs_, slab);
    } else {
      slab->free_buffers = 0;  // From here on, only a slab that was set aside has any.
    }
  }
  for (Fifo<StrandTask> all = std::exchange(free_, {}); !all.empty();) {
    StrandTask& buffer = *all.pop();
    if (slab_of(buffer).free_buffers == 0) free_.push(buffer);
  }
}

}  // namespace cqrt::detail

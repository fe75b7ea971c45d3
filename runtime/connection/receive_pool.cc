#include "runtime/connection/receive_pool.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/connection/wr_id.h"
#include "runtime/device/verbs.h"

namespace cqrt::detail {
namespace {

constexpr std::size_t page = 4096;
constexpr unsigned longest_list = 64;

std::size_t stride_of(unsigned size) {
  return (std::size_t{size} + cache_line - 1) / cache_line * cache_line;
}

}  // namespace

ReceivePool::ReceivePool(std::shared_ptr<Services> services, ibv_pd* pd, Shape shape,
                         const std::string& label)
    : services_(std::move(services)),
      shape_(shape),
      bytes_(stride_of(shape.size) * shape.buffers),
      // Whole pages start on a page, as O_DIRECT wants.
      memory_(static_cast<std::byte*>(
          std::aligned_alloc(shape.size % page == 0 ? page : cache_line, bytes_))) {
  const auto amount = [&shape] {
    return std::to_string(shape.buffers) + " buffers of " + std::to_string(shape.size) + " bytes";
  };
  if (memory_ == nullptr) {
    throw make_error(ENOMEM, label + ": there is no memory for " + amount() + "; ask for less");
  }
  if (const int error =
          Verbs::of(pd->context).reg_mr(pd, memory_, bytes_, IBV_ACCESS_LOCAL_WRITE, region_)) {
    std::free(memory_);
    throw call_failed(label, "ibv_reg_mr of " + amount(), error,
                      error == ENOMEM || error == EPERM ? locked_memory_cure() : "");
  }
  lkey_ = region_->lkey;
  for (; spare_ < shape.buffers; ++spare_) {
    spares_.push(*new (memory_ + spare_ * stride_of(shape.size)) FreeBuffer);
  }
}

ReceivePool::~ReceivePool() {
  if (region_ == nullptr || services_->fork.in_child()) return;
  const int error = Verbs::of(region_->context).dereg_mr(region_);
  // On a dead device the kernel has already done it.
  if (error == 0 || error == EIO || error == ENODEV) {
    std::free(memory_);
    return;
  }
  services_->log.write(LogLevel::warning, call_failed("receive buffers", "ibv_dereg_mr", error,
                                                      "cqrt leaks them, which is safe")
                                              .what());
}

void ReceivePool::settle(Returns returns) noexcept {
  const std::lock_guard lock(mutex_);
  take_back(returns);
  refill();
}

void ReceivePool::take_back(Returns& returns) {
  spares_.splice(returns.buffers);
  spare_ += returns.count;
  posted_ -= returns.entries;
  fewest_posted_ = std::min(fewest_posted_, posted_);
  messages_ += returns.messages;
}

void ReceivePool::refill() {
  if (stopped_) return;
  // A buffer can come back from another thread before its queue has told of its completion. If
  // every buffer has a slot, it need not wait for that.
  unsigned due =
      shape_.window == shape_.buffers ? spare_ : std::min(spare_, shape_.window - posted_);
  if (due < shape_.list && posted_ > shape_.window / 2) return;
  for (error_ = 0; due != 0 && error_ == 0;) {
    const unsigned count = std::min(due, longest_list);
    post_spares(count);
    due -= count;
  }
  after_refill();
}

void ReceivePool::post_spares(unsigned count) {
  // NOLINTBEGIN(*-member-init): filled as far as they are used.
  std::array<ibv_recv_wr, longest_list> requests;
  std::array<ibv_sge, longest_list> buffers;
  // NOLINTEND(*-member-init)
  for (unsigned index = 0; index < count; ++index) {
    const auto address = reinterpret_cast<std::uintptr_t>(spares_.pop());
    buffers[index] = {.addr = address, .length = shape_.size, .lkey = lkey_};
    requests[index] = {.wr_id = make_wr_id(address, Tag::message),
                       .next = index + 1 < count ? &requests[index + 1] : nullptr,
                       .sg_list = &buffers[index],
                       .num_sge = 1};
  }
  ++refills_;
  ibv_recv_wr* refused = nullptr;
  error_ = post(requests.front(), refused);
  // A provider that names no request may have taken them all, so none is posted again.
  for (; error_ != 0 && refused != nullptr; refused = refused->next, --count) {
    spares_.push(*new (reinterpret_cast<void*>(refused->sg_list->addr)) FreeBuffer);
  }
  spare_ -= count;
  posted_ += count;
}

}  // namespace cqrt::detail

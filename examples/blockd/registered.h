#pragma once

#include <infiniband/verbs.h>
#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "examples/checked.h"

namespace blockd {

using Pd = std::shared_ptr<ibv_pd>;

inline Pd allocate_pd(ibv_context* context) {
  return {example::checked(ibv_alloc_pd(context), "ibv_alloc_pd"), ibv_dealloc_pd};
}

/// One `Layout` in registered memory. The pages come zeroed from the kernel and go straight back to
/// it.
template <typename Layout>
class Registered {
  static_assert(std::is_trivially_destructible_v<Layout>);

 public:
  Registered(Pd pd, unsigned access)
      : pd_(std::move(pd)),
        layout_(map(), [](Layout* pages) { munmap(pages, sizeof(Layout)); }),
        region_(example::checked(ibv_reg_mr(pd_.get(), layout_.get(), sizeof(Layout), access),
                                 "cannot register memory; see `ulimit -l`"),
                ibv_dereg_mr) {}

  Layout* operator->() const { return layout_.get(); }
  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
  [[nodiscard]] std::uint32_t rkey() const { return region_->rkey; }

  /// The first `length` bytes of a member of the layout.
  template <typename Part>
  [[nodiscard]] ibv_sge buffer(const Part& part, std::uint32_t length = sizeof(Part)) const {
    return {reinterpret_cast<std::uintptr_t>(&part), length, region_->lkey};
  }

 private:
  static Layout* map() {
    void* const pages =
        mmap(nullptr, sizeof(Layout), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return new (example::checked(pages == MAP_FAILED ? nullptr : pages, "mmap")) Layout;
  }

  Pd pd_;
  std::unique_ptr<Layout, void (*)(Layout*)> layout_;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_;
};

}  // namespace blockd

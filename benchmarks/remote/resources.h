#pragma once

// Owners of verbs objects, on a real device or the software one.

#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "benchmarks/cm/fail.h"

namespace cqrt::bench::remote {

using OwnedQp = std::unique_ptr<ibv_qp, int (*)(ibv_qp*)>;

/// Zeroed, registered memory in a protection domain of its own, so that a key which the peer
/// learns reaches nothing else.
///
/// Lifetime: must outlive its QPs.
class Buffer {
 public:
  /// `access` is in addition to local writes.
  Buffer(ibv_context* context, std::size_t bytes, unsigned access,
         std::optional<unsigned> numa = {});

  [[nodiscard]] char* data() const { return static_cast<char*>(pages_.get()); }
  [[nodiscard]] const ibv_mr& mr() const { return *mr_; }

  /// An RC QP in the same domain, with one scatter entry a request.
  [[nodiscard]] OwnedQp create_qp(ibv_cq* cq, unsigned tx_depth, unsigned rx_depth,
                                  unsigned inline_size) const;

 private:
  std::shared_ptr<void> pages_;
  std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd_;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> mr_;
};

}  // namespace cqrt::bench::remote

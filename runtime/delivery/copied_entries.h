#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>

namespace cqrt::detail {

/// Copies of entries that pass for an extended CQ, so that an Entry reads both in the same way.
///
/// Thread: one at a time.
class CopiedEntries : private ibv_cq_ex {
 public:
  /// It stands at the first, and must not be moved past the last.
  CopiedEntries(std::span<const ibv_wc> entries, bool with_timestamps);

  ibv_cq_ex* as_cq() { return this; }

  /// Copies the entry that a CQ stands at. The timestamp takes the place of fields that an Entry
  /// does not have, and of `vendor_err` if the request succeeded.
  static ibv_wc copy_with_timestamp(ibv_cq_ex* cq);

 private:
  static const ibv_wc& at(ibv_cq_ex* cq) { return *static_cast<CopiedEntries*>(cq)->entry_; }
  void stand_at(const ibv_wc* entry);

  const ibv_wc* entry_ = nullptr;
};

}  // namespace cqrt::detail

#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "runtime/soft/cq.h"
#include "runtime/soft/followup.h"

namespace cqrt::soft {

/// Completions on their way to one CQ. Publishing them together keeps a poller on another CPU from
/// taking the CQ's cache lines away after every entry.
class Completions {
 public:
  Completions(ibv_cq* cq, Followup& followup) : cq_(cq), followup_(followup) {}
  Completions(const Completions&) = delete;
  Completions& operator=(const Completions&) = delete;

  /// Returns the new entry, which says success so far.
  ibv_wc& add(std::uint64_t wr_id, std::uint32_t qp_number, ibv_wc_opcode opcode,
              std::uint32_t length) {
    if (end_ == entries_.data() + entries_.size()) [[unlikely]] {
      publish();
    }
    ibv_wc& entry = *end_++;
    entry = {};
    entry.wr_id = wr_id;
    entry.opcode = opcode;
    entry.byte_len = length;
    entry.qp_num = qp_number;
    return entry;
  }

  void add_failure(std::uint64_t wr_id, std::uint32_t qp_number, ibv_wc_status status) {
    // A failed entry has no opcode. Soft-RoCE leaves it zero, even for a receive.
    add(wr_id, qp_number, IBV_WC_SEND, 0).status = status;
    mark_urgent();
  }

  /// The entries also wake a CQ that is armed for solicited ones only.
  void mark_urgent() { urgent_ = true; }

  void publish() {
    if (end_ == entries_.data()) return;
    Cq::of(cq_).add({entries_.data(), end_}, urgent_, followup_);
    end_ = entries_.data();
    urgent_ = false;
  }

 private:
  std::array<ibv_wc, 128> entries_;  // Not cleared: that would cost more than a whole post.
  ibv_wc* end_ = entries_.data();
  ibv_cq* cq_;
  Followup& followup_;
  bool urgent_ = false;
};

}  // namespace cqrt::soft

#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <mutex>
#include <optional>

#include "runtime/soft/completions.h"
#include "runtime/soft/message.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {

/// Carries out a run of one QP's requests, playing both ends of the connection.
///
/// Lifetime: within the QP's send lock. The destructor publishes the completions.
class Transfer {
 public:
  Transfer(Qp& qp, Followup& followup);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  /// False if the request has to stay queued: it found no receive, or an earlier one has failed.
  bool carry_out(const ibv_send_wr& request);

 private:
  /// Nothing means that the request has to wait for a receive.
  using Outcome = std::optional<ibv_wc_status>;

  Outcome attempt(const ibv_send_wr& request, std::uint64_t length);
  [[nodiscard]] bool allows(const ibv_sge& range, const ibv_pd* pd, unsigned access) const;
  /// Whether the peer grants `access` to `range`. If not, it fails.
  bool reach(const ibv_sge& range, unsigned access);
  ibv_wc_status write(const ibv_send_wr& request, std::uint32_t length);
  ibv_wc_status read(const ibv_send_wr& request, std::uint32_t length);
  ibv_wc_status update_atomically(const ibv_send_wr& request, std::uint32_t length);
  /// For the requests that use up a receive.
  Outcome deliver(const ibv_send_wr& request, std::uint32_t length);
  ibv_wc_status fill(const ReceiveQueue::Receive& receive, Buffers message, std::uint32_t length);

  Qp& qp_;
  Qp* const peer_;
  Regions& regions_;
  Followup& followup_;
  bool failed_ = false;
  /// Held from the first receive until its completion is published, so no flush can overtake that.
  std::unique_lock<SpinLock> receiving_;
  Completions sent_;
  Completions received_;
};

}  // namespace cqrt::soft

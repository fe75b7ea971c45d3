#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>

#include "runtime/soft/qp.h"
#include "runtime/soft/requester.h"
#include "runtime/soft/responder.h"

namespace cqrt::soft {

/// Carries out a run of one QP's requests within its context, playing both ends of the connection.
///
/// Lifetime: within the QP's send lock. The destructor publishes the completions.
class Transfer {
 public:
  Transfer(Qp& qp, Followup& followup)
      : qp_(qp),
        requester_(qp, followup),
        responder_(qp.peer_, qp.qp_num, qp.owner->regions, followup) {}

  /// False if the request has to stay queued: it found no receive, or an earlier one has failed.
  bool carry_out(const ibv_send_wr& request);

 private:
  /// Nothing means that the request has to wait for a receive.
  using Outcome = std::optional<ibv_wc_status>;

  Outcome attempt(const ibv_send_wr& request, std::uint64_t length);
  ibv_wc_status write(const ibv_send_wr& request, std::uint32_t length);
  ibv_wc_status read(const ibv_send_wr& request, std::uint32_t length);
  ibv_wc_status update_atomically(const ibv_send_wr& request, std::uint32_t length);
  /// For the requests that use up a receive.
  Outcome deliver(const ibv_send_wr& request, std::uint32_t length);

  Qp& qp_;
  bool failed_ = false;
  Requester requester_;
  Responder responder_;  ///< Last, so that a receive completes before its send does.
};

}  // namespace cqrt::soft

#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "runtime/soft/qp.h"
#include "runtime/soft/wire.h"
#include "sim/wire/inbound.h"
#include "sim/wire/outbound.h"
#include "sim/wire/request_builder.h"

namespace cqrt::sim {

/// A QP's end of the wire.
///
/// Thread: the device's mutex guards all but the builder.
class End final : public soft::WireEnd {
 public:
  End(Wire& wire, soft::Qp& qp)
      : qp(qp), outbound(wire, qp, attributes), inbound(qp, attributes), wire_(wire) {}

  static End& of(ibv_qp* qp) { return *static_cast<End*>(soft::Qp::of(qp).wire_end()); }

  int modify(const ibv_qp_attr& change, int mask) override;
  void advance(soft::Followup& followup) override;
  void reset() override;

  /// Sends what has been posted. Takes the mutex.
  void send_posted();
  /// Takes the mutex.
  void set_held(bool held);

  soft::Qp& qp;
  ibv_qp_attr attributes{};
  Outbound outbound;
  Inbound inbound;
  std::unique_ptr<RequestBuilder> builder;  ///< Only an extended QP has one.

 private:
  Wire& wire_;
};

}  // namespace cqrt::sim

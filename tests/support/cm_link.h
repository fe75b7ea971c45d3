#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <vector>

namespace cqrt::test {

/// The address of siw0, from CQRT_TEST_SIW_ADDRESS. Null unless this is a guest that has it.
const char* siw_address();

inline bool guest_has_siw() { return siw_address() != nullptr; }

/// Connects QPs of an iWARP device to each other, which only rdma_cm can do. The QPs stay the
/// caller's, who makes them on context() and destroys them with ibv_destroy_qp.
///
/// Lifetime: the destructor ends the connections. Calls throw if a step fails or never happens.
class CmLink {
 public:
  /// `address` must be an IPv4 address of a local device.
  explicit CmLink(const char* address = siw_address());

  /// librdmacm owns it.
  [[nodiscard]] ibv_context* context() const { return listener_->verbs; }

  /// Takes two new QPs, and returns once both are in RTS.
  void connect(ibv_qp* client, ibv_qp* server);

 private:
  using Channel = std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)>;
  using Id = std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)>;

  static Channel make_channel();
  static Id make_id(const Channel& channel);

  Channel servers_ = make_channel();
  Channel clients_ = make_channel();
  Id listener_ = make_id(servers_);
  std::vector<Id> ends_;
};

}  // namespace cqrt::test

// Making and ending connections.

#include <rdma/rdma_cma.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>

#include "runtime/soft/control.h"
#include "runtime/soft/conventions.h"
#include "sim/cm/calls.h"

namespace cqrt::sim {
namespace {

constexpr std::uint8_t most_retries = 7;
constexpr std::uint8_t most_reads = soft::max_reads_in_flight;

/// What a program means by passing none.
constexpr rdma_conn_param usual_parameters{.private_data = nullptr,
                                           .private_data_len = 0,
                                           .responder_resources = RDMA_MAX_RESP_RES,
                                           .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                           .flow_control = 0,
                                           .retry_count = most_retries,
                                           .rnr_retry_count = most_retries,
                                           .srq = 0,
                                           .qp_num = 0};

int put_private_data(const void* data, std::size_t size, Handshake& handshake) {
  if (data == nullptr) return 0;
  if (size > private_data_size(handshake.step)) return EINVAL;
  std::memcpy(handshake.private_data.data(), data, size);
  return 0;
}

/// The depths in `handshake` stand unless the program has chosen others.
int put_parameters(const rdma_cm_id& id, const rdma_conn_param* given, Handshake& handshake) {
  if (given == nullptr && id.qp == nullptr) return EINVAL;
  const rdma_conn_param& chosen = given != nullptr ? *given : usual_parameters;
  if (chosen.responder_resources != RDMA_MAX_RESP_RES) {
    handshake.responder_resources = chosen.responder_resources;
  }
  if (chosen.initiator_depth != RDMA_MAX_INIT_DEPTH) {
    handshake.initiator_depth = chosen.initiator_depth;
  }
  if (std::max(handshake.responder_resources, handshake.initiator_depth) > most_reads) {
    return EINVAL;
  }
  handshake.qp_number = id.qp != nullptr ? id.qp->qp_num : chosen.qp_num;
  handshake.srq = id.qp != nullptr ? static_cast<std::uint8_t>(id.qp->srq != nullptr) : chosen.srq;
  handshake.flow_control = chosen.flow_control;
  handshake.retry_count = std::min(chosen.retry_count, most_retries);
  handshake.rnr_retry_count = std::min(chosen.rnr_retry_count, most_retries);
  return put_private_data(chosen.private_data, chosen.private_data_len, handshake);
}

int connect(rdma_cm_id* id, const rdma_conn_param* parameters) {
  Handshake request{
      .step = Step::request, .responder_resources = most_reads, .initiator_depth = most_reads};
  if (const int error = put_parameters(*id, parameters, request)) return error;
  return with_id(id, [&](Id& self) { return self.connect(request); });
}

int accept(rdma_cm_id* id, const rdma_conn_param* parameters) {
  Handshake reply{.step = Step::reply};
  int error = with_id(id, [&reply](const Id& self) {
    if (!self.peer()) return EINVAL;
    reply.responder_resources = std::min(self.peer()->initiator_depth, most_reads);
    reply.initiator_depth = std::min(self.peer()->responder_resources, most_reads);
    return 0;
  });
  if (error == 0) error = put_parameters(*id, parameters, reply);
  if (error == 0 && id->qp != nullptr) error = bring_up_qp(id, &reply);
  if (error != 0) return error;
  error = with_id(id, [&reply](Id& self) { return self.accept(reply); });
  if (error != 0) fail_qp(id);
  return error;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  return conclude(id, connect(id, parameters));
}

int rdma_establish(rdma_cm_id* id) {
  return soft::as_minus_one(
      with_id(id, [](Id& self) { return self.qp != nullptr ? EINVAL : self.establish(); }));
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
  return conclude(id, accept(id, parameters));
}

int rdma_reject(rdma_cm_id* id, const void* data, std::uint8_t size) {
  Handshake rejection{.step = Step::reject};
  if (const int error = put_private_data(data, size, rejection)) return soft::as_minus_one(error);
  return soft::as_minus_one(with_id(id, [&](Id& self) { return self.reject(rejection); }));
}

int rdma_reject_ece(rdma_cm_id* id, const void* data, std::uint8_t size) {
  return rdma_reject(id, data, size);
}

/// It makes up for a lost handshake, and the fabric loses none.
int rdma_notify(rdma_cm_id* /*id*/, ibv_event_type event) {
  return soft::as_minus_one(event == IBV_EVENT_COMM_EST ? 0 : EINVAL);
}

int rdma_disconnect(rdma_cm_id* id) {
  int error = fail_qp(id);
  if (error == 0) error = with_id(id, [](Id& self) { return self.disconnect(); });
  return conclude(id, error);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim

#include "benchmarks/remote/cm.h"

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "benchmarks/cm/fail.h"
#include "benchmarks/cm/iwarp.h"
#include "benchmarks/workload/drivers.h"
#include "runtime/base/text.h"

namespace cqrt::bench::remote {
namespace {

constexpr int rejected_by_consumer = 28;      // Of InfiniBand's reasons, the one with a message.
constexpr std::size_t rejection_bytes = 148;  // What a REJ can carry.
constexpr const char* is_it_running = "is `cqrt bench --listen` running on that port?";

rdma_conn_param parameters_of(const QpTerms& terms) {
  rdma_conn_param parameters{};
  parameters.qp_num = terms.qp->qp_num;
  parameters.responder_resources = parameters.initiator_depth = terms.reads_in_flight;
  parameters.retry_count = 7;
  parameters.rnr_retry_count = 7;  // For ever.
  return parameters;
}

}  // namespace

std::string explain(const CmEvent& event) {
  const auto& [type, status, id, request, data] = event;
  switch (type) {
    case RDMA_CM_EVENT_REJECTED:
      // iWARP's status is an errno, whoever rejected it.
      if ((status > 0 && status != rejected_by_consumer) || data.empty() || data.front() == '\0') {
        return std::string("the connection was rejected; ") + is_it_running;
      }
      return "the listener refused: " + detail::printable(data.substr(0, data.find('\0')));
    case RDMA_CM_EVENT_DISCONNECTED:
      return "it disconnected";
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return "the local device was removed";
    default:
      return std::string(rdma_event_str(type)) +
             (status < 0 ? " (" + std::generic_category().message(-status) + ")" : "") +
             "; both ends need an address on an RDMA interface, and a route between them";
  }
}

DeviceLimits device_limits(const rdma_cm_id& id) {
  ibv_device_attr device{};
  if (const int error = ibv_query_device(id.verbs, &device)) fail("ibv_query_device", error);
  ibv_port_attr port{};
  if (const int error = ibv_query_port(id.verbs, id.port_num, &port)) fail("ibv_query_port", error);
  return {.message_bytes = port.max_msg_sz,
          .queue_depth = static_cast<std::uint64_t>(device.max_qp_wr),
          .cq_depth = static_cast<std::uint64_t>(device.max_cqe),
          .reads_in_flight = static_cast<std::uint64_t>(
              std::min(device.max_qp_rd_atom, device.max_qp_init_rd_atom)),
          .immediate_data = device.vendor_id != siw_vendor};
}

void bring_up(rdma_cm_id& id, const QpTerms& terms) {
  if (is_iwarp(id.verbs)) return prepare_iwarp_qp(terms.qp, terms.remote_access);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    int mask = 0;
    if (rdma_init_qp_attr(&id, &attributes, &mask) != 0) fail("rdma_init_qp_attr", errno);
    // The mask picks those that belong to this step.
    attributes.qp_access_flags = terms.remote_access;
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = terms.reads_in_flight;
    attributes.min_rnr_timer = 12;  // 0.64 ms, as in perftest. rdma_cm's own is 655 ms.
    if (const int error = ibv_modify_qp(terms.qp, &attributes, mask)) fail("ibv_modify_qp", error);
  }
}

void request_connection(rdma_cm_id& id, const QpTerms& terms, Greeting greeting) {
  const std::string data = encode(greeting);
  rdma_conn_param parameters = parameters_of(terms);
  parameters.private_data = data.data();
  parameters.private_data_len = data.size();
  if (rdma_connect(&id, &parameters) == 0) return;
  const int error = errno;
  // Soft-iWARP makes its TCP connection inside the call.
  fail("connecting to " + Address(*rdma_get_peer_addr(&id)).text(), error,
       error == ECONNREFUSED ? is_it_running : "");
}

void accept_connection(rdma_cm_id& id, const QpTerms& terms) {
  rdma_conn_param parameters = parameters_of(terms);
  if (rdma_accept(&id, &parameters) != 0) fail("rdma_accept", errno);
}

void reject_connection(rdma_cm_id& id, const std::string& reason) {
  // If this fails, destroying the id rejects it too.
  rdma_reject(&id, reason.data(), std::min(reason.size(), rejection_bytes));
}

}  // namespace cqrt::bench::remote

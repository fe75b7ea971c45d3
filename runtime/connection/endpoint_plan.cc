#include "runtime/connection/endpoint_plan.h"

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/connection/qp_pool.h"
#include "runtime/connection/srq_pool.h"
#include "runtime/device/status.h"

namespace cqrt::detail {
namespace {

/// A header and a payload. On mlx5 they still fit the smallest slot of a send queue.
constexpr unsigned usual_buffers = 2;

}  // namespace

EndpointPlan::EndpointPlan(EndpointOptions options, const DeviceState& device)
    : options_(std::move(options)),
      device_(device),
      label_(options_.name.empty() ? "endpoint" : "endpoint " + quote(options_.name)),
      srq_(Access::state(options_.shared_receives)) {
  if (!options_.create_qp || !options_.destroy_qp) {
    refuse(
        "set both `create_qp` and `destroy_qp`, to functions that call rdma_create_qp and "
        "rdma_destroy_qp, say");
  }
  if (srq_) {
    options_.receives = 0;
    if (!options_.on_message) {
      refuse("messages from `shared_receives` need an `on_message`; set it");
    }
    if (srq_->srq()->context != device.context()) {
      refuse("its `shared_receives` are on another context; make both for the same Device");
    }
  } else if (options_.on_message && (options_.receives == 0 || options_.message_size == 0)) {
    refuse("`on_message` would never run; set `shared_receives`, or `receives` and `message_size`");
  }
  if (options_.sends == 0) refuse("`sends` is 0; use 1 or more");
  check_sizes();
}

void EndpointPlan::refuse(const std::string& reason) const {
  throw make_error(EINVAL, label_ + ": " + reason);
}

unsigned EndpointPlan::srq_entries() const { return srq_ ? srq_->shape().window : 0; }

void EndpointPlan::check_sizes() const {
  const unsigned deepest = Cq::deepest_with_markers(device_);
  if (std::uint64_t{options_.sends} + options_.receives + srq_entries() > deepest) {
    refuse("its " + std::to_string(options_.sends) + " sends and " +
           std::to_string(srq_ ? srq_entries() : options_.receives) +
           (srq_ ? " shared receives" : " receives") + " do not fit a CQ of " + device_.label() +
           ", which has room for " + std::to_string(deepest) +
           "; ask for fewer, since further sends wait their turn");
  }
  // One slot of each work queue is kept for the marker that drains it.
  const unsigned longest = std::max(device_.limits().qp_requests, 1U) - 1;
  if (std::max(options_.sends, options_.receives) > longest) {
    refuse("a QP of " + device_.label() + " has room for " + std::to_string(longest) +
           " sends and as many receives; ask for fewer, since further sends wait their turn");
  }
}

ibv_qp_init_attr EndpointPlan::attributes_for(ibv_cq* cq) const {
  const unsigned buffers = std::min(usual_buffers, device_.limits().buffers);
  ibv_qp_init_attr attributes{};
  attributes.qp_type = IBV_QPT_RC;
  attributes.send_cq = attributes.recv_cq = cq;
  attributes.cap.max_send_wr = options_.sends + 1;
  attributes.cap.max_send_sge = buffers;
  if (srq_) {
    attributes.srq = srq_->srq();
  } else {
    attributes.cap.max_recv_wr = options_.receives + 1;
    attributes.cap.max_recv_sge = options_.on_message ? 1 : buffers;
  }
  return attributes;
}

/// The host may have made the QP from a copy of the attributes, and not every driver answers a
/// query, so the greater of the two answers holds.
ibv_qp_cap EndpointPlan::limits_of(ibv_qp* qp, const ibv_qp_init_attr& asked,
                                   const ibv_qp_init_attr& answered) const {
  if (qp->send_cq != asked.send_cq || qp->recv_cq != asked.recv_cq || qp->srq != asked.srq) {
    refuse("`create_qp` has made a QP with other CQs or another SRQ; keep those that it is given");
  }
  ibv_qp_state state{};
  ibv_qp_cap sizes{};
  if (device_.verbs().query_qp(qp, state, sizes) != 0 || sizes.max_send_wr == 0) {
    sizes = answered.cap;
  }
  if (sizes.max_send_wr < options_.sends || sizes.max_recv_wr < options_.receives) {
    refuse("`create_qp` has made a QP with too few slots; keep the sizes that it is given");
  }
  sizes.max_send_sge = std::max(sizes.max_send_sge, answered.cap.max_send_sge);
  sizes.max_recv_sge = std::max(sizes.max_recv_sge, answered.cap.max_recv_sge);
  sizes.max_inline_data = std::max(sizes.max_inline_data, answered.cap.max_inline_data);
  return sizes;
}

/// A QP takes no receives in RESET, where ibv_create_qp leaves it. The host's own move to INIT is
/// still allowed afterwards, and sets the real port and access rights.
void EndpointPlan::prepare_for_receives(ibv_qp* qp) const {
  if (options_.receives == 0 || qp->state != IBV_QPS_RESET) return;
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = static_cast<std::uint8_t>(device_.port);
  const int mask =
      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
      (qp->qp_type == IBV_QPT_RC || qp->qp_type == IBV_QPT_UC ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
  if (const int error = device_.verbs().modify_qp(qp, attributes, mask); error != 0) {
    throw call_failed(label_, "ibv_modify_qp to INIT", error,
                      "have `create_qp` move the QP to INIT itself");
  }
}

std::shared_ptr<SharedEndpoint> EndpointPlan::carry_out(SharedQueue& home,
                                                        std::shared_ptr<QueueState> queue,
                                                        Retirements& retirements) {
  const ibv_qp_init_attr asked = attributes_for(queue->cq.handle());
  ibv_qp_init_attr answered = asked;
  ibv_qp* qp = nullptr;
  errno = 0;
  if (const int error = from_pointer(options_.create_qp(answered), qp); error != 0) {
    throw call_failed(label_, "`create_qp`", error,
                      error == ENOMEM || error == EPERM
                          ? "the device may be out of QPs; or else " + locked_memory_cure()
                          : "check that its PD and rdma_cm_id belong to " + device_.label());
  }
  try {
    const SharedEndpoint::Shape shape{
        .sends = options_.sends,
        .receives = options_.receives,
        .limits = limits_of(qp, asked, answered),
        .chains = options_.chain,
        .signals_selectively = device_.provider().signals_selectively};
    prepare_for_receives(qp);
    std::shared_ptr<QpPool> own;
    if (options_.on_message && !srq_) {
      own = std::make_shared<QpPool>(device_.services(), qp, options_.receives,
                                     options_.message_size, label_);
    }
    auto endpoint = std::make_shared<SharedEndpoint>(
        EndpointState::Parts{.queue = std::move(queue),
                             .retirements = retirements,
                             .events = device_.events(),
                             .qp = qp,
                             .name = std::move(options_.name),
                             .destroy_qp = options_.destroy_qp,
                             .on_closed = std::move(options_.on_closed)},
        home, shape, std::move(options_.on_message));
    if (own) endpoint->receive_from(own);
    home.add(endpoint, srq_);
    if (own) own->settle({});
    return endpoint;
  } catch (...) {
    options_.destroy_qp(qp);
    throw;
  }
}

}  // namespace cqrt::detail

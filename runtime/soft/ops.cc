#include "runtime/soft/ops.h"

#include <cerrno>
#include <vector>

#include "runtime/soft/cq.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {
namespace {

int poll_cq(ibv_cq* cq, int wanted, ibv_wc* entries) {
  if (const int error = Device::of(cq->context).faults.check(Call::poll_cq)) return -error;
  if (Cq::of(cq).extended()) [[unlikely]] {
    return Cq::of(cq).poll_extended(wanted, entries);
  }
  return Cq::of(cq).poll(wanted, entries);
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  if (const int error = Device::of(cq->context).faults.check(Call::req_notify_cq, cq)) return error;
  Cq::of(cq).arm(solicited_only != 0);
  return 0;
}

/// Hands a list to `Method` of its QP or SRQ, which leaves `request` at the one that it refused.
template <typename Target, auto Method, Call Name, typename Handle, typename Request>
int post(Handle* handle, Request* request, Request** refused) {
  int error = Device::of(handle->context).faults.check(Name);
  if (error == 0) error = (Target::of(handle).*Method)(request);
  if (error != 0) *refused = request;
  return error;
}

int poll_cq_by_profile(ibv_cq* cq, int wanted, ibv_wc* entries) {
  Device& device = Device::of(cq->context);
  if (device.profile.refusal_spoils_poll && Cq::of(cq).destroy_refused) ++device.harmful_calls;
  if (const int error = device.faults.check(Call::poll_cq)) return -error;
  if (Cq::of(cq).extended()) return Cq::of(cq).poll_extended(wanted, entries);
  return Cq::of(cq).poll_by_profile(wanted, entries);
}

int req_notify_cq_by_profile(ibv_cq* cq, int solicited_only) {
  Device& device = Device::of(cq->context);
  const Profile& profile = device.profile;
  if (profile.refusal_spoils_destroy_and_arm && Cq::of(cq).destroy_refused) ++device.harmful_calls;
  if (const int error = device.faults.check(Call::req_notify_cq, cq)) return error;
  if (!device.options.completion_events) return EOPNOTSUPP;
  if (solicited_only != 0 && profile.solicited_arm_error != 0) return profile.solicited_arm_error;
  Cq::of(cq).arm(solicited_only != 0);
  return 0;
}

int objection(const Qp& qp, const ibv_send_wr& request) {
  return qp.is_signalled(request) ? 0 : qp.owner->profile.unsignalled_send_error;
}

template <typename Target>
int objection(const Target& target, const ibv_recv_wr& request) {
  return request.num_sge > 0 ? 0 : target.owner->profile.empty_receive_error;
}

int late_post_error(const Qp& qp) {
  return qp.actual_state() == IBV_QPS_ERR ? qp.owner->profile.late_post_error : 0;
}

int late_post_error(const Srq& /*srq*/) { return 0; }

/// Hands `Method` the part of a list that comes before the first request that the profile refuses.
template <auto Method, typename Target, typename Request>
int post_acceptable(Target& target, Request*& request) {
  if (const int error = late_post_error(target)) return error;
  Request* bad = request;
  while (bad != nullptr && objection(target, *bad) == 0) bad = bad->next;
  if (bad == nullptr) return (target.*Method)(request);

  std::vector<Request> copies;  // The caller's list must not be cut, even for a moment.
  for (const Request* next = request; next != bad; next = next->next) copies.push_back(*next);
  Request* rest = nullptr;
  for (auto copy = copies.rbegin(); copy != copies.rend(); ++copy) {
    copy->next = rest;
    rest = &*copy;
  }
  const int error = (target.*Method)(rest);
  for (auto copy = copies.begin(); copy != copies.end() && &*copy != rest; ++copy) {
    request = request->next;
  }
  return error != 0 ? error : objection(target, *bad);
}

template <typename Target, auto Method, Call Name, typename Handle, typename Request>
int post_by_profile(Handle* handle, Request* request, Request** refused) {
  int error = Device::of(handle->context).faults.check(Name);
  if (error == 0) error = post_acceptable<Method>(Target::of(handle), request);
  if (error != 0) *refused = request;
  return error;
}

}  // namespace

bool is_soft(const ibv_context* context) {
  return context->ops.poll_cq == &poll_cq || context->ops.poll_cq == &poll_cq_by_profile;
}

void fill_ops(Device& device) {
  ibv_context_ops& ops = device.ops;
  if (device.options.provider.empty()) {
    ops.poll_cq = &poll_cq;
    ops.req_notify_cq =
        device.options.completion_events ? &req_notify_cq : &req_notify_cq_by_profile;
    ops.post_send = &post<Qp, &Qp::post_send, Call::post_send>;
    ops.post_recv = &post<Qp, &Qp::post_recv, Call::post_recv>;
    ops.post_srq_recv = &post<Srq, &Srq::post_recv, Call::post_srq_recv>;
  } else {
    ops.poll_cq = &poll_cq_by_profile;
    ops.req_notify_cq = &req_notify_cq_by_profile;
    ops.post_send = &post_by_profile<Qp, &Qp::post_send, Call::post_send>;
    ops.post_recv = &post_by_profile<Qp, &Qp::post_recv, Call::post_recv>;
    ops.post_srq_recv = &post_by_profile<Srq, &Srq::post_recv, Call::post_srq_recv>;
  }
}

}  // namespace cqrt::soft

#include <cqrt/testing.h>

#include <cerrno>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/device/open.h"
#include "runtime/device/verbs.h"
#include "runtime/soft/control.h"
#include "runtime/soft/conventions.h"
#include "runtime/soft/cq.h"
#include "runtime/soft/device.h"
#include "runtime/soft/profiles.h"

namespace cqrt::testing {
namespace {

using detail::Verbs;
using soft::as_errno_value;
using soft::as_minus_one;
using soft::as_pointer;
using soft::is_soft;

soft::Device& device_of(const std::shared_ptr<ibv_context>& context) {
  return soft::Device::of(context.get());
}

}  // namespace

SoftOptions SoftOptions::like(std::string_view name) { return soft::find_profile(name).options; }

SoftDevice::SoftDevice(const SoftOptions& options)
    : context_(std::make_shared<soft::Device>(options)) {}

SoftDevice::SoftDevice(ibv_context* context) {
  if (context == nullptr || !is_soft(context)) {
    const std::string what = context == nullptr
                                 ? "a null context"
                                 : "device " + detail::quote(ibv_get_device_name(context->device));
    throw detail::make_error(EINVAL, what + " is not a software device; open 'soft' instead");
  }
  context_ = soft::Device::of(context).shared_from_this();
}

ibv_context* SoftDevice::context() const noexcept { return context_.get(); }

void SoftDevice::complete(ibv_cq* cq, const ibv_wc& entry) const {
  soft::Followup followup(device_of(context_));
  soft::Cq::of(device_of(context_).own(cq))
      .add({&entry, 1}, entry.status != IBV_WC_SUCCESS, followup);
}

void SoftDevice::overrun(ibv_cq* cq) const {
  raise({.element = {.cq = cq}, .event_type = IBV_EVENT_CQ_ERR});
}

void SoftDevice::raise(const ibv_async_event& event) const { device_of(context_).raise(event); }

void SoftDevice::kill() const { device_of(context_).kill(); }

void SoftDevice::hang() const { device_of(context_).set_hung(true); }

void SoftDevice::resume() const { device_of(context_).set_hung(false); }

void SoftDevice::fail_call(unsigned nth, int error, const std::string& call) const {
  device_of(context_).faults.fail_call(nth, error, call);
}

void SoftDevice::before_arming(std::function<void(ibv_cq*)> hook) const {
  device_of(context_).faults.before_arming(std::move(hook));
}

SoftCounts SoftDevice::counts() const { return device_of(context_).counts(); }

SoftCqSettings SoftDevice::settings(ibv_cq* cq) const {
  const std::lock_guard lock(device_of(context_).control_mutex);
  return soft::Cq::of(device_of(context_).own(cq)).settings;
}

std::shared_ptr<ibv_context> open_device(const std::string& name) {
  return detail::open_device(name).context;
}

ibv_pd* alloc_pd(ibv_context* context) {
  if (!is_soft(context)) return ibv_alloc_pd(context);
  ibv_pd* pd = nullptr;
  return as_pointer(soft::alloc_pd(context, pd), pd);
}

int dealloc_pd(ibv_pd* pd) {
  return is_soft(pd->context) ? as_errno_value(soft::dealloc_pd(pd)) : ibv_dealloc_pd(pd);
}

ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access) {
  ibv_mr* mr = nullptr;
  return as_pointer(Verbs::of(pd->context).reg_mr(pd, address, length, access, mr), mr);
}

int dereg_mr(ibv_mr* mr) { return as_errno_value(Verbs::of(mr->context).dereg_mr(mr)); }

ibv_comp_channel* create_comp_channel(ibv_context* context) {
  ibv_comp_channel* channel = nullptr;
  return as_pointer(Verbs::of(context).create_comp_channel(context, channel), channel);
}

int destroy_comp_channel(ibv_comp_channel* channel) {
  return as_errno_value(Verbs::of(channel->context).destroy_comp_channel(channel));
}

ibv_cq* create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
                  int vector) {
  ibv_cq* cq = nullptr;
  return as_pointer(Verbs::of(context).create_cq(context, depth, cq_context, channel, vector, cq),
                    cq);
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  ibv_cq_ex* cq = nullptr;
  return as_pointer(Verbs::of(context).create_cq_ex(context, *attributes, cq), cq);
}

int destroy_cq(ibv_cq* cq) { return as_errno_value(Verbs::of(cq->context).destroy_cq(cq)); }

int get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const int error = Verbs::of(channel->context).get_cq_event(channel, *cq);
  if (error == 0) *cq_context = (*cq)->cq_context;
  return as_minus_one(error);
}

void ack_cq_events(ibv_cq* cq, unsigned count) { Verbs::of(cq->context).ack_cq_events(cq, count); }

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  if (!is_soft(pd->context)) return ibv_create_srq(pd, attributes);
  ibv_srq* srq = nullptr;
  return as_pointer(soft::create_srq(pd, *attributes, srq), srq);
}

int destroy_srq(ibv_srq* srq) { return as_errno_value(Verbs::of(srq->context).destroy_srq(srq)); }

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (!is_soft(pd->context)) return ibv_create_qp(pd, attributes);
  ibv_qp* qp = nullptr;
  return as_pointer(soft::create_qp(pd, *attributes, qp), qp);
}

int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return as_errno_value(Verbs::of(qp->context).modify_qp(qp, *attributes, mask));
}

int destroy_qp(ibv_qp* qp) {
  return is_soft(qp->context) ? as_errno_value(soft::destroy_qp(qp)) : ibv_destroy_qp(qp);
}

int get_async_event(ibv_context* context, ibv_async_event* event) {
  return as_minus_one(Verbs::of(context).get_async_event(context, *event));
}

void ack_async_event(ibv_context* /*context*/, ibv_async_event* event) {
  ibv_ack_async_event(event);
}

}  // namespace cqrt::testing

// What <cqrt/testing_c.h> declares.

#include <cqrt/testing.h>
#include <cqrt/testing_c.h>

#include <cerrno>
#include <type_traits>

#include "runtime/api/c/arguments.h"

using namespace cqrt::detail::c;
namespace testing = cqrt::testing;

struct cqrt_soft {  // NOLINT(readability-identifier-naming): the C header names it.
  testing::SoftDevice device;
};

namespace {

testing::SoftOptions read_options(const cqrt_soft_options& from) {
  check_flags(from.flags, 2 * CQRT_SOFT_NO_COMPLETION_EVENTS - 1);
  const auto has = [&](cqrt_soft_flags flag) { return (from.flags & flag) != 0; };
  testing::SoftOptions options = testing::SoftOptions::like(text_or_empty(from.provider));
  if (has(CQRT_SOFT_EVENT_ON_ARMING_NON_EMPTY)) options.event_on_arming_non_empty = true;
  if (has(CQRT_SOFT_NO_LAST_WQE_EVENT)) options.last_wqe_event = false;
  if (has(CQRT_SOFT_HOLD_LATE_RECEIVES)) options.flush_late_receives = false;
  if (has(CQRT_SOFT_MODERATION)) options.moderation = true;
  if (has(CQRT_SOFT_CQS_LOCK_MEMORY)) options.cqs_lock_memory = true;
  if (has(CQRT_SOFT_HIDE_QP_STATE)) options.reports_qp_state = false;
  if (has(CQRT_SOFT_REUSE_QP_NUMBERS)) options.reuse_qp_numbers = true;
  if (has(CQRT_SOFT_NO_COMPLETION_EVENTS)) options.completion_events = false;
  if (from.vectors != 0) options.vectors = from.vectors;
  if (from.max_depth != 0) options.max_depth = from.max_depth;
  if (from.ack_timeout_ms != 0) {
    options.ack_timeout = std::chrono::milliseconds(from.ack_timeout_ms);
  }
  return options;
}

template <typename Action>
int on_device(const char* call, const cqrt_soft* soft, const Action& action) noexcept {
  return guarded(call, [&] {
    action(required(soft, "soft")->device);
    return 0;
  });
}

/// Turns an exception into libibverbs' ways of failing: errno, and null or its value.
template <typename Result, typename... Arguments>
Result as_verb(const char* call, Result (*verb)(Arguments...),
               std::type_identity_t<Arguments>... arguments) noexcept {
  try {
    return verb(arguments...);
  } catch (...) {
    errno = -fail_with_exception(call);
    if constexpr (std::is_pointer_v<Result>) return nullptr;
    if constexpr (std::is_integral_v<Result>) return errno;
  }
}

}  // namespace

int cqrt_soft_create(const cqrt_soft_options* options, cqrt_soft** soft) {
  return make_handle(__func__, soft, "soft", [&] {
    return new cqrt_soft{testing::SoftDevice(read_options(read_struct(options, "options")))};
  });
}

int cqrt_soft_of(ibv_context* context, cqrt_soft** soft) {
  return make_handle(__func__, soft, "soft",
                     [&] { return new cqrt_soft{testing::SoftDevice(context)}; });
}

void cqrt_soft_release(cqrt_soft* soft) { delete soft; }

ibv_context* cqrt_soft_context(const cqrt_soft* soft) {
  return soft != nullptr ? soft->device.context() : nullptr;
}

int cqrt_soft_complete(const cqrt_soft* soft, ibv_cq* cq, const ibv_wc* entry) {
  return on_device(__func__, soft, [&](const testing::SoftDevice& device) {
    device.complete(required(cq, "cq"), *required(entry, "entry"));
  });
}

int cqrt_soft_raise(const cqrt_soft* soft, const ibv_async_event* event) {
  return on_device(__func__, soft, [&](const testing::SoftDevice& device) {
    device.raise(*required(event, "event"));
  });
}

int cqrt_soft_kill(const cqrt_soft* soft) {
  return on_device(__func__, soft, [](const testing::SoftDevice& device) { device.kill(); });
}

int cqrt_soft_hang(const cqrt_soft* soft) {
  return on_device(__func__, soft, [](const testing::SoftDevice& device) { device.hang(); });
}

int cqrt_soft_resume(const cqrt_soft* soft) {
  return on_device(__func__, soft, [](const testing::SoftDevice& device) { device.resume(); });
}

int cqrt_soft_fail_call(const cqrt_soft* soft, unsigned nth, int error, const char* call) {
  return on_device(__func__, soft, [&](const testing::SoftDevice& device) {
    if (nth != 0 && error <= 0) refuse("`error` must be a positive errno value, such as ENOMEM");
    device.fail_call(nth, error, text_or_empty(call));
  });
}

int cqrt_soft_get_counts(const cqrt_soft* soft, cqrt_soft_counts* out) {
  return on_device(__func__, soft, [&](const testing::SoftDevice& device) {
    const testing::SoftCounts from = device.counts();
    write_struct({.struct_size = 0,
                  .completions = from.completions,
                  .arms = from.arms,
                  .events = from.events,
                  .acked_events = from.acked_events,
                  .ack_calls = from.ack_calls,
                  .ack_faults = from.ack_faults,
                  .open_cqs = from.open_cqs,
                  .open_channels = from.open_channels,
                  .open_qps = from.open_qps,
                  .harmful_calls = from.harmful_calls},
                 out, "out");
  });
}

int cqrt_testing_connect(ibv_qp* first, ibv_qp* second, int gid_index) {
  return guarded(__func__, [&] {
    std::optional<unsigned> gid;
    if (gid_index >= 0) gid = static_cast<unsigned>(gid_index);
    testing::connect(required(first, "first"), required(second, "second"), gid);
    return 0;
  });
}

ibv_pd* cqrt_testing_alloc_pd(ibv_context* context) {
  return as_verb(__func__, testing::alloc_pd, context);
}

int cqrt_testing_dealloc_pd(ibv_pd* pd) { return as_verb(__func__, testing::dealloc_pd, pd); }

ibv_mr* cqrt_testing_reg_mr(ibv_pd* pd, void* address, size_t length, unsigned access) {
  return as_verb(__func__, testing::reg_mr, pd, address, length, access);
}

int cqrt_testing_dereg_mr(ibv_mr* mr) { return as_verb(__func__, testing::dereg_mr, mr); }

ibv_cq* cqrt_testing_create_cq(ibv_context* context, int depth, void* cq_context,
                               ibv_comp_channel* channel, int vector) {
  return as_verb(__func__, testing::create_cq, context, depth, cq_context, channel, vector);
}

ibv_cq_ex* cqrt_testing_create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes) {
  return as_verb(__func__, testing::create_cq_ex, context, attributes);
}

int cqrt_testing_destroy_cq(ibv_cq* cq) { return as_verb(__func__, testing::destroy_cq, cq); }

ibv_srq* cqrt_testing_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  return as_verb(__func__, testing::create_srq, pd, attributes);
}

int cqrt_testing_destroy_srq(ibv_srq* srq) { return as_verb(__func__, testing::destroy_srq, srq); }

ibv_qp* cqrt_testing_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return as_verb(__func__, testing::create_qp, pd, attributes);
}

int cqrt_testing_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return as_verb(__func__, testing::modify_qp, qp, attributes, mask);
}

int cqrt_testing_destroy_qp(ibv_qp* qp) { return as_verb(__func__, testing::destroy_qp, qp); }

int cqrt_testing_get_async_event(ibv_context* context, ibv_async_event* event) {
  return as_verb(__func__, testing::get_async_event, context, event) == 0 ? 0 : -1;
}

void cqrt_testing_ack_async_event(ibv_context* context, ibv_async_event* event) {
  as_verb(__func__, testing::ack_async_event, context, event);
}

#pragma once

// The software device's control path. Each call stands for the libibverbs call of the same name,
// and returns 0 or an errno value.

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

namespace cqrt::soft {

inline constexpr std::uint32_t max_sge = 32;
inline constexpr int max_reads_in_flight = 16;

int query_device(ibv_context* context, ibv_device_attr& attributes);

int alloc_pd(ibv_context* context, ibv_pd*& pd);
int dealloc_pd(ibv_pd* pd);
int reg_mr(ibv_pd* pd, void* address, std::size_t length, unsigned access, ibv_mr*& mr);
int dereg_mr(ibv_mr* mr);

int create_comp_channel(ibv_context* context, ibv_comp_channel*& channel);
int destroy_comp_channel(ibv_comp_channel* channel);
int create_cq(ibv_context* context, int depth, void* cq_context, ibv_comp_channel* channel,
              int vector, ibv_cq*& cq);
int create_cq_ex(ibv_context* context, const ibv_cq_init_attr_ex& attributes, ibv_cq_ex*& cq);
int resize_cq(ibv_cq* cq, int depth);
int modify_cq(ibv_cq* cq, std::uint16_t count, std::uint16_t period_us);
int destroy_cq(ibv_cq* cq);

int create_srq(ibv_pd* pd, const ibv_srq_init_attr& attributes, ibv_srq*& srq);
int limit_srq(ibv_srq* srq, std::uint32_t limit);  ///< ibv_modify_srq with IBV_SRQ_LIMIT.
int destroy_srq(ibv_srq* srq);
int create_qp(ibv_pd* pd, const ibv_qp_init_attr& attributes, ibv_qp*& qp);
int modify_qp(ibv_qp* qp, const ibv_qp_attr& attributes, int mask);
int query_qp(ibv_qp* qp, ibv_qp_state& state, ibv_qp_cap& sizes);
int destroy_qp(ibv_qp* qp);

int get_async_event(ibv_context* context, ibv_async_event& event);

}  // namespace cqrt::soft

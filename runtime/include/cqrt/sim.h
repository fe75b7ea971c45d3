#pragma once

// The calls that the libibverbs of `cqrt sim` has beyond the real one's. They are in that library,
// and not in libcqrt. This header is for C and C++.
//
// Thread: any. Lifetime: the QP must not be destroyed during a call.

#include <infiniband/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/// Holds a QP's traffic in both directions. Its posts are taken until its send queue is full, but
/// none starts, and the requests of its peer wait without running out of retries. What has started
/// may still finish, and the error state still flushes.
void cqrt_sim_hold(struct ibv_qp* qp);

/// Ends a hold. Nothing is lost, and the order of the requests is kept.
void cqrt_sim_resume(struct ibv_qp* qp);

#ifdef __cplusplus
}
#endif

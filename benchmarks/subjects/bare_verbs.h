#pragma once

// The verbs objects of the baselines.

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>

#include "benchmarks/subjects/subject.h"
#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// A completion channel whose reads block, as a new one's do.
Owned<ibv_comp_channel> create_channel(const Setup& setup);

/// Makes every later read of the channel return at once.
void unblock(ibv_comp_channel* channel);

/// Made on the CPU that will poll it, so that its memory is near, as cqrt's is.
Owned<ibv_cq> create_cq(const Setup& setup, unsigned core, unsigned depth,
                        ibv_comp_channel* channel = nullptr, void* cq_context = nullptr);

/// The same for ibv_start_poll, with no optional field, and with no lock if the device allows that.
Owned<ibv_cq_ex> create_extended_cq(const Setup& setup, unsigned core, unsigned depth);

inline Completions poll(ibv_cq* cq, std::span<ibv_wc> buffer) {
  const int count = ibv_poll_cq(cq, static_cast<int>(buffer.size()), buffer.data());
  if (count < 0) [[unlikely]] {
    fail_call("ibv_poll_cq", EIO);
  }
  return buffer.first(count);
}

inline void arm(ibv_cq* cq) {
  if (const int error = ibv_req_notify_cq(cq, 0); error != 0) [[unlikely]] {
    fail_call("ibv_req_notify_cq", error);
  }
}

}  // namespace cqrt::bench

#pragma once

// Providers report a failure in several ways. Here alone they become one: 0 or an errno value.

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

namespace cqrt::detail {

inline int last_error() { return errno != 0 ? errno : EIO; }

/// For a call that returns an errno value, its negative, or -1 with errno set.
inline int from_status(int status) { return status == -1 ? last_error() : std::abs(status); }

/// For a call that returns null with errno set.
template <typename T>
int from_pointer(T* result, T*& out) {
  if (result == nullptr) return last_error();
  out = result;
  return 0;
}

/// `from_status` for the data path, where a provider may return -1 without setting errno. It runs
/// on the host's threads too, so it leaves errno as it was.
[[gnu::always_inline]] inline int status_of(const auto& call) {
  const int before = std::exchange(errno, 0);
  const int error = from_status(call());
  errno = before;
  return error;
}

// These leave `refused` at the first request of the list that was not taken, if the provider says.

inline int post_list(ibv_qp* qp, ibv_send_wr& first, ibv_send_wr*& refused) {
  return status_of([&] { return ibv_post_send(qp, &first, &refused); });
}

inline int post_list(ibv_qp* qp, ibv_recv_wr& first, ibv_recv_wr*& refused) {
  return status_of([&] { return ibv_post_recv(qp, &first, &refused); });
}

inline int post_list(ibv_srq* srq, ibv_recv_wr& first, ibv_recv_wr*& refused) {
  return status_of([&] { return ibv_post_srq_recv(srq, &first, &refused); });
}

template <typename Request>
int post_request(ibv_qp* qp, Request& request) {
  Request* refused = nullptr;
  return post_list(qp, request, refused);
}

}  // namespace cqrt::detail

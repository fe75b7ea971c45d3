#pragma once

// Providers report a failure in several ways. Here alone they become one: 0 or an errno value.

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdlib>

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

// These clear errno first, since a provider may return -1 from a post without setting it.

inline int post_request(ibv_qp* qp, ibv_send_wr& request) {
  ibv_send_wr* refused = nullptr;
  errno = 0;
  return from_status(ibv_post_send(qp, &request, &refused));
}

inline int post_request(ibv_qp* qp, ibv_recv_wr& request) {
  ibv_recv_wr* refused = nullptr;
  errno = 0;
  return from_status(ibv_post_recv(qp, &request, &refused));
}

}  // namespace cqrt::detail

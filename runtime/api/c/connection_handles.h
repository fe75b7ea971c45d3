#pragma once

// What is behind the C API's handles for connections.

#include <cqrt/connections.h>
#include <cqrt/cqrt_c.h>

#include <atomic>
#include <cstddef>

#include "runtime/api/c/handles.h"

// NOLINTBEGIN(readability-identifier-naming): the C header names these.

struct cqrt_shared_queues {
  cqrt::SharedQueues queues;
};

struct cqrt_shared_receives {
  cqrt::SharedReceives receives;
};

struct cqrt_endpoint {
  cqrt::Endpoint endpoint;
  /// Owns nothing, and is only given out as const, so the host cannot destroy it. Its `creating` is
  /// held until the endpoint's handle is complete, for callbacks that come early.
  cqrt_queue queue;
  std::atomic<bool> opened = false;  ///< Saves each message the taking of that lock.
  /// The host's, and one for the callbacks until `on_closed` has run.
  std::atomic<std::size_t> references = 1;

  // Kept here, so that the C++ callbacks capture one pointer and need no memory of their own.
  void* user = nullptr;
  decltype(cqrt_endpoint_options::destroy_qp) destroy_qp = nullptr;
  decltype(cqrt_endpoint_options::on_message) on_message = nullptr;
  decltype(cqrt_endpoint_options::on_closed) on_closed = nullptr;
};

// NOLINTEND(readability-identifier-naming)

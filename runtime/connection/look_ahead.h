#pragma once

#include <cqrt/batch.h>

#include "runtime/connection/endpoint_table.h"

namespace cqrt::detail {

/// Starts to fetch the endpoints, operations and messages of a batch. Among thousands of endpoints
/// they have left the cache, and each entry would wait for memory several times in a row. This
/// takes one step for every entry before it takes the next, so that the waits overlap.
///
/// Thread: the queue's callbacks.
void look_ahead(const EndpointTable& table, Batch batch);

}  // namespace cqrt::detail

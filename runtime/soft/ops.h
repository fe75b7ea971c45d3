#pragma once

// The calls that libibverbs' inline functions make through a context's table.

#include <infiniband/verbs.h>

#include "runtime/soft/device.h"

namespace cqrt::soft {

/// A device with a profile gets entries of its own, so that the plain one pays nothing for them.
void fill_ops(Device& device);

}  // namespace cqrt::soft

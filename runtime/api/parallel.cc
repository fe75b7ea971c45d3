#include <cqrt/parallel.h>

#include "runtime/pool/pool.h"

namespace cqrt {

void parallel(const std::function<void()>& function) { detail::Pool::call_with_helpers(function); }

}  // namespace cqrt

#include <cqrt/parallel.h>

namespace cqrt {

void parallel(const std::function<void()>& function) { function(); }

}  // namespace cqrt

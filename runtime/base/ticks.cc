#include "runtime/base/ticks.h"

#include <limits>
#include <thread>

namespace cqrt::detail {
namespace {

struct Moment {
  Time time;
  Ticks ticks;
};

/// The closest of a few tries, since the thread may lose its CPU between two readings.
Moment read_both() {
  Moment best{};
  Ticks narrowest = std::numeric_limits<Ticks>::max();
  for (unsigned tries = 0; tries < 4; ++tries) {
    const Ticks before = read_ticks();
    const Time time = Clock::now();
    const Ticks width = read_ticks() - before;
    if (width >= narrowest) continue;
    narrowest = width;
    best = {time, before + width / 2};
  }
  return best;
}

}  // namespace

double nanoseconds_per_tick() {
  static const Moment origin = [] {
    const Moment first = read_both();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return first;
  }();
  const Moment now = read_both();
  return static_cast<double>(Duration(now.time - origin.time).count()) /
         static_cast<double>(now.ticks - origin.ticks);
}

}  // namespace cqrt::detail

// The cqrt_timer_ calls.

#include <cqrt/timer.h>

#include <chrono>

#include "runtime/api/c/arguments.h"
#include "runtime/api/c/handles.h"

using namespace cqrt;
using namespace cqrt::detail::c;

struct cqrt_timer {  // NOLINT(readability-identifier-naming): the C header names it.
  Timer timer;
};

int cqrt_timer_create(const cqrt_queue* queue, cqrt_callback function, void* user,
                      cqrt_timer** timer) {
  return make_handle(__func__, timer, "timer", [&] {
    required(queue, "queue");
    required(function, "function");
    return new cqrt_timer{Timer(queue->ref, [=] { function(user); })};
  });
}

void cqrt_timer_destroy(cqrt_timer* timer) { delete timer; }

int cqrt_timer_start(cqrt_timer* timer, int64_t delay_ns) {
  return guarded(__func__, [&] {
    return required(timer, "timer")->timer.start(std::chrono::nanoseconds(delay_ns));
  });
}

bool cqrt_timer_cancel(cqrt_timer* timer) { return timer != nullptr && timer->timer.cancel(); }

#include "benchmarks/subjects/with_endpoints.h"

#include <cqrt/testing.h>

#include <utility>
#include <vector>

#include "benchmarks/measure/allocations.h"
#include "benchmarks/subjects/with_cqrt.h"

namespace cqrt::bench {

CqrtEndpoints::CqrtEndpoints(const Setup& setup, ibv_pd* pd)
    : pd_(pd),
      runtime_(config_of(setup, /*pooled=*/false),
               {.on_start = [](const Core&) { AllocationMeter::include_this_thread(); }}),
      // A QP on an SRQ has drained only when an async event says so.
      device_(runtime_.attach(setup.context, {.read_events = true})),
      queues_(runtime_, device_,
              {.name = "bench", .dispatch = Dispatch::core, .on_error = [this](const Error& error) {
                 fail(error.what());
               }}) {}

EndpointOptions CqrtEndpoints::options(unsigned inline_bytes) const {
  return {.create_qp =
              [pd = pd_, inline_bytes](ibv_qp_init_attr& attributes) {
                attributes.cap.max_inline_data = inline_bytes;
                return testing::create_qp(pd, &attributes);
              },
          .destroy_qp = testing::destroy_qp};
}

void CqrtEndpoints::fail(const std::string& text) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) failure_ = text;
}

std::uint64_t CqrtEndpoints::close(Sample& sample) {
  const std::vector<QueueRef> closed = queues_.queues();
  queues_ = SharedQueues();
  std::uint64_t entries = 0;
  for (const QueueRef& queue : closed) {
    const QueueStats stats = queue.stats();
    count_events(sample, stats.events, stats.ack_calls);
    entries += stats.completions;
  }
  const std::lock_guard lock(mutex_);
  count_failure(sample, std::exchange(failure_, {}));
  return entries;
}

}  // namespace cqrt::bench

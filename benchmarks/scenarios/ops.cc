// What it costs to give each request a callback or a coroutine of its own.

#include <array>
#include <thread>

#include "benchmarks/measure/allocations.h"
#include "benchmarks/scenarios/observe.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/polling.h"
#include "benchmarks/subjects/with_endpoints.h"
#include "benchmarks/workload/request_stream.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

Sample observe_with_allocations(const Trial& trial, Flows flows) {
  std::this_thread::sleep_for(trial.warm_up());
  const AllocationMeter allocations;
  Sample sample = observe(trial, flows, Duration{});
  allocations.count_into(sample);
  return sample;
}

Sample measure_bare_loop(const Trial& trial, Repost repost) {
  Rig<Stream> rig(trial, 1, std::make_unique<Polling<Stream>>(trial.testbed.setup()));
  Stream& stream = rig.add(0, static_cast<unsigned>(trial.value), Work{}, repost);
  rig.subject().start();
  stream.start();

  Sample sample = observe_with_allocations(trial, rig.flows());
  rig.finish(sample);
  count_per_request(sample, stream.posted(), stream.post_calls(), stream.handled());
  return sample;
}

Sample measure_endpoint(const Trial& trial, RequestStream::Style style) {
  const Setup setup = trial.testbed.setup();
  const auto depth = static_cast<unsigned>(trial.value);
  const std::array<std::unique_ptr<Flow>, 1> flows{std::make_unique<RequestStream>(depth, style)};
  auto& stream = static_cast<RequestStream&>(*flows.front());
  const Owned<ibv_cq> far_cq = create_cq(setup, 0, 2);
  Fabric fabric(setup.context, trial.testbed.gid_index(), 1, trial.testbed.port());
  CqrtEndpoints endpoints(setup, fabric.pd());

  EndpointOptions options = endpoints.options();
  options.sends = depth;
  options.receives = 1;
  const cqrt::Endpoint writer = endpoints.queues().open(options);
  const Endpoint far_end = fabric.add_end({far_cq.get()}, 0);
  fabric.join(writer.qp(), far_end.qp);
  stream.attach(far_end);  // The two ends of a connection have the same memory.
  stream.start(writer);

  Sample sample = observe_with_allocations(trial, flows);
  stream.stop();
  const std::uint64_t missing = drain(flows, trial.patience);
  const std::uint64_t entries = endpoints.close(sample);
  count_flows(sample, flows, missing);
  const EndpointStats stats = writer.stats();
  count_per_request(sample, stats.sends, stats.post_calls, entries);
  return sample;
}

}  // namespace

Sample measure_ops(const Trial& trial) {
  using Style = RequestStream::Style;
  if (trial.subject == "raw") return measure_bare_loop(trial, Repost::as_list);
  if (trial.subject == "raw-each") return measure_bare_loop(trial, Repost::each);
  return measure_endpoint(trial,
                          trial.subject == "cqrt-coro" ? Style::coroutines : Style::callbacks);
}

}  // namespace cqrt::bench

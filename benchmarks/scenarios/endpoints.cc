// What endpoints cost apart from their traffic: memory, and the time to open and close them.

#include <cqrt/testing.h>

#include <array>
#include <span>
#include <vector>

#include "benchmarks/measure/meters.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/bare_verbs.h"
#include "benchmarks/subjects/with_endpoints.h"
#include "benchmarks/workload/greetings.h"

namespace cqrt::bench {
namespace {

constexpr unsigned message_size = 64;
constexpr unsigned shared_buffers = 4 * Greetings::most_in_flight;

/// The bytes that the device takes for CQs of these depths, for `count` such QPs and, if the
/// endpoints have buffers of their own, for as many MRs.
std::int64_t bytes_of_bare_objects(ibv_pd* pd, const std::vector<int>& depths,
                                   ibv_qp_init_attr attributes, std::size_t count) {
  std::array<std::byte, message_size> buffer{};
  std::vector<Owned<ibv_mr>> regions;
  regions.reserve(count);
  std::vector<Owned<ibv_cq>> cqs;
  std::vector<Owned<ibv_qp>> qps;
  cqs.reserve(depths.size());
  qps.reserve(count);
  const MemoryMeter memory;
  for (const int depth : depths) {
    cqs.push_back(own("ibv_create_cq", testing::create_cq(pd->context, depth, nullptr, nullptr, 0),
                      testing::destroy_cq));
  }
  while (qps.size() < count) {
    attributes.send_cq = attributes.recv_cq = cqs[qps.size() % cqs.size()].get();
    ibv_qp_init_attr asked = attributes;  // The device may raise the sizes.
    qps.push_back(own("ibv_create_qp", testing::create_qp(pd, &asked), testing::destroy_qp));
    if (attributes.srq != nullptr) continue;
    regions.push_back(
        own("ibv_reg_mr", testing::reg_mr(pd, buffer.data(), buffer.size(), 0), testing::dereg_mr));
  }
  return memory.bytes();
}

/// Each pair exchanges a message. Returns how many completions and messages did not arrive.
std::uint64_t greet(std::span<const cqrt::Endpoint> paired, Flows flows, Duration patience) {
  auto& greetings = static_cast<Greetings&>(*flows.front());
  // The first of a pair must speak first, as iWARP demands.
  for (const std::size_t side : {0, 1}) {
    for (std::size_t pair = 0; pair < paired.size() / 2;) {
      greetings.send(paired[2 * pair + side]);
      if (++pair % Greetings::most_in_flight != 0 && pair < paired.size() / 2) continue;
      if (const std::uint64_t missing = drain(flows, patience); missing > 0) return missing;
    }
  }
  return 0;
}

}  // namespace

Sample measure_endpoints(const Trial& trial) {
  const Testbed& testbed = trial.testbed;
  const bool on_srq = trial.subject == "cqrt-srq";
  const std::size_t count = trial.value;
  testbed.require(1, (count + 1) / 2);
  if (on_srq) testbed.require_srq(shared_buffers, shared_buffers);

  const Setup setup = testbed.setup();
  const std::array<std::unique_ptr<Flow>, 1> flows{std::make_unique<Greetings>()};
  auto& greetings = static_cast<Greetings&>(*flows.front());
  Fabric fabric(setup.context, testbed.gid_index(), 1, testbed.port());
  CqrtEndpoints endpoints(setup, fabric.pd());

  // No callback captures more than std::function holds in place, so the heap's growth is cqrt's.
  ibv_qp_init_attr asked{};
  EndpointOptions options = endpoints.options();
  options.create_qp = [&asked, pd = fabric.pd()](ibv_qp_init_attr& attributes) {
    attributes.cap.max_inline_data = Greetings::inline_bytes;
    asked = attributes;
    return testing::create_qp(pd, &attributes);
  };
  options.on_message = [&greetings](const cqrt::Endpoint&, Message message) {
    greetings.receive(message);
  };
  options.message_size = message_size;
  if (on_srq) {
    options.shared_receives = SharedReceives(endpoints.device(), fabric.pd(),
                                             {.buffers = shared_buffers, .size = message_size});
  }
  std::vector<cqrt::Endpoint> opened(count);

  const MemoryMeter memory;
  const Time opening = Clock::now();
  for (cqrt::Endpoint& endpoint : opened) endpoint = endpoints.queues().open(options);
  const Duration open_time = Clock::now() - opening;
  for (std::size_t second = 1; second < count; second += 2) {
    fabric.join(opened[second - 1].qp(), opened[second].qp());
  }
  const std::uint64_t missing = greet(opened, flows, trial.patience);
  const std::int64_t bytes = memory.bytes();
  std::vector<int> depths;
  for (const QueueRef& queue : endpoints.queues().queues()) {
    if (const ibv_cq* cq = queue.cq()) depths.push_back(cq->cqe);
  }

  Sample sample;
  const Time closing = Clock::now();
  endpoints.close(sample);
  opened.clear();
  const Duration close_time = Clock::now() - closing;
  count_flows(sample, flows, missing);
  if (sample.faults.any()) return sample;

  const auto all = static_cast<double>(count);
  const std::int64_t device_bytes = bytes_of_bare_objects(fabric.pd(), depths, asked, count);
  const double buffer_bytes = on_srq ? 0 : options.receives * message_size;
  sample.figures[figure::bytes_per_endpoint] =
      static_cast<double>(bytes - device_bytes) / all - buffer_bytes;
  sample.figures[figure::total_mib] = static_cast<double>(bytes) / (1024 * 1024);
  sample.figures[figure::open_us_per_endpoint] = in_microseconds(open_time) / all;
  sample.figures[figure::close_us_per_endpoint] = in_microseconds(close_time) / all;
  return sample;
}

}  // namespace cqrt::bench

#include "benchmarks/workload/flow.h"

#include <cstdlib>
#include <system_error>
#include <thread>

namespace cqrt::bench {

void Flow::attach(const Endpoint& endpoint) {
  constexpr std::uint32_t write_bytes = 8;
  endpoint_ = endpoint;
  payload_ = {.addr = endpoint.source, .length = write_bytes, .lkey = endpoint.lkey};
}

ibv_send_wr Flow::write_request(std::uint64_t number) {
  ibv_send_wr request{};
  request.wr_id = number;
  request.sg_list = &payload_;
  request.num_sge = 1;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma.remote_addr = endpoint_.target;
  request.wr.rdma.rkey = endpoint_.rkey;
  return request;
}

void Flow::fail_to_post(int error) {
  post_error_ = std::abs(error);  // Some providers negate it.
  stop();
}

Faults Flow::faults() const {
  Faults faults = check_.faults(posted());
  if (const int error = post_error_; error != 0) {
    faults.add({.failed = 1,
                .first_failure = "posting failed: " + std::generic_category().message(error)});
  }
  return faults;
}

std::uint64_t total_handled(Flows flows) {
  std::uint64_t total = 0;
  for (const auto& flow : flows) total += flow->handled();
  return total;
}

std::uint64_t drain(Flows flows, Duration patience) {
  constexpr std::chrono::microseconds between_checks(100);
  std::uint64_t handled_before = 0;
  for (Time deadline = Clock::now() + patience;; std::this_thread::sleep_for(between_checks)) {
    const Time now = Clock::now();
    // A handler may post on another flow. It does so before it counts itself, so reading all of
    // `handled` first cannot miss that request.
    const std::uint64_t handled = total_handled(flows);
    std::uint64_t posted = 0;
    for (const auto& flow : flows) posted += flow->posted();
    if (handled >= posted) return 0;
    if (handled != handled_before) {
      handled_before = handled;
      deadline = now + patience;
    }
    if (now > deadline) return posted - handled;
  }
}

}  // namespace cqrt::bench

#include "benchmarks/workload/stream.h"

#include <array>

namespace cqrt::bench {

Work spin_for(Duration each) {
  if (each == Duration{}) return {};
  return [each](std::uint64_t completions) { spin_until(Clock::now() + each * completions); };
}

void Stream::attach(const Endpoint& endpoint) {
  Flow::attach(endpoint);
  requests_.assign(depth(), write_request(0));
  if (repost_ == Repost::each) return;
  for (ibv_send_wr& request : requests_) request.next = &request + 1;
}

void Stream::start(std::uint64_t messages) {
  const auto count = static_cast<unsigned>(std::min<std::uint64_t>(messages, depth()));
  unfinished_ = messages;
  unposted_ = messages - count;

  // The handler may run, and use `requests_`, while this list is still being posted. Short runs
  // start on the measured path, so they must not allocate.
  constexpr unsigned short_list = 8;
  std::array<ibv_send_wr, short_list> on_stack;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::vector<ibv_send_wr> on_heap(count > short_list ? count : 0);
  ibv_send_wr* const list = on_heap.empty() ? on_stack.data() : on_heap.data();
  for (unsigned lane = 0; lane < count; ++lane) {
    list[lane] = write_request(check().next_in(lane));
    if (lane > 0) list[lane - 1].next = &list[lane];
  }
  post(list, count);
}

}  // namespace cqrt::bench

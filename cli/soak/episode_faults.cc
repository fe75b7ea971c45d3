// The faults that an episode injects. Its other steps are in episode.cc.

#include <cerrno>
#include <vector>

#include "cli/soak/episode.h"

namespace cqrt::soak {

void Episode::inject_fault() {
  if (stage_.killed) return;
  const unsigned kind = dice_.below(stage_.adapter.soft() != nullptr ? 6 : 2);
  if (kind == 0) return any_queue().throw_from_next_handler();
  if (kind == 1) return fail_qp();
  stage_.tally.add(Count::faults);
  if (kind == 2) return overrun();
  if (!setting_.owns_adapter) return stage_.adapter.flap_port();
  return kind == 3 ? kill_device() : fail_call();
}

/// Causes a fault, and half of the time waits until each of `queues` has heard of one. The other
/// half, the report races with the steps that follow.
void Episode::expect_errors(std::span<CheckedQueue* const> queues,
                            const std::function<bool()>& fault) {
  std::vector<unsigned> before;
  for (const CheckedQueue* const queue : queues) before.push_back(queue->device_errors());
  // A lasting fault and a failing poll are one piece of news, which may have been told already.
  const bool waits = dice_.one_in(2) && !stage_.failing_calls;
  if (!fault() || !waits) return;
  for (std::size_t index = 0; index < queues.size(); ++index) {
    const CheckedQueue& queue = *queues[index];
    if (!await("waiting for on_error", [&] { return queue.device_errors() > before[index]; })) {
      stage_.violation(Count::uncontained, queue.description() + ": was never told of its fault");
    }
  }
}

void Episode::fail_qp() {
  using Failure = Connection::Failure;
  const unsigned index = dice_.below(connection_count_);
  Connection& connection = *connections_.at(index);
  const auto fail = [&connection, &tally = stage_.tally](Failure failure) {
    const bool failed = connection.fail(failure);
    if (failed) tally.add(Count::faults);
    return failed;
  };
  // The event of a QP that is destroyed first is never read.
  if (stage_.adapter.soft() != nullptr && !ending_.at(index) && dice_.one_in(3)) {
    return expect_errors(std::array{&connection.send_queue(), &connection.receive_queue()},
                         [&] { return fail(Failure::fatal_event); });
  }
  run_somewhere([fail, failure = dice_.pick({Failure::moved_to_error,
                                             Failure::bad_remote_address})] { fail(failure); });
}

void Episode::overrun() {
  CheckedQueue& queue = any_queue();
  const bool first = !queue.history.may_overrun.exchange(true);
  traffic_flows_ = false;
  if (dice_.one_in(2)) {
    queue.resize(1);  // Traffic overruns it for real, and no retire may then say "safe" wrongly.
    return;
  }
  expect_errors(std::array{&queue}, [&] {
    stage_.adapter.soft()->overrun(queue.ref().cq());
    return first;
  });
}

/// The call fails once, so traffic must go on and nothing may be lost.
void Episode::fail_call() {
  stage_.failing_calls = true;
  const char* const call =
      dice_.pick({"ibv_poll_cq", "ibv_req_notify_cq", "ibv_get_cq_event", "ibv_get_async_event",
                  "ibv_create_cq", "ibv_resize_cq", "ibv_destroy_cq", "ibv_query_qp"});
  stage_.adapter.soft()->fail_call(1 + dice_.below(3), ENOMEM, call);
}

void Episode::kill_device() {
  std::vector<CheckedQueue*> queues;
  for (const auto& queue : std::span(queues_).first(queue_count_)) queues.push_back(queue.get());
  traffic_flows_ = false;
  stage_.killed = true;
  expect_errors(queues, [this] {
    stage_.adapter.soft()->kill();
    return true;
  });
}

}  // namespace cqrt::soak

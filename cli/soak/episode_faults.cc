// The faults that an episode injects. Its other steps are in episode.cc.

#include <algorithm>
#include <cerrno>
#include <string>
#include <utility>

#include "cli/soak/episode.h"

namespace cqrt::soak {

/// Injects the plan's faults so close together that the runtime is still dealing with one when the
/// next comes.
void Episode::strike() {
  if (!setting_.plan.faults().empty()) heat();
  for (const Fault fault : setting_.plan.faults()) {
    setting_.pulse.beat("injecting a fault");
    inject(fault);
    if (dice_.one_in(4)) take_step();
  }
  struck_ = true;
}

void Episode::inject(Fault fault) {
  if (stage_.killed) return;
  switch (fault) {
    case Fault::throwing_handler:
      return throw_from_handler();
    case Fault::failed_qp:
      return fail_qp();
    case Fault::port_flap:
      note_device_fault(fault);
      return stage_.adapter.flap_port();
    case Fault::overrun:
      return overrun();
    case Fault::failed_poll:
      return fail_poll();
    case Fault::failed_arming:
      return fail_arming();
    case Fault::failed_call:
      return fail_call();
    case Fault::hung_adapter:
      return hung_ ? resume() : hang();
    case Fault::reused_qp_number:
      return replace_endpoint();
    case Fault::late_events:
      return any_connection().raise_harmless_event();
    case Fault::device_death:
      traffic_flows_ = false;
      note_device_fault(fault);
      stage_.killed = true;
      return stage_.adapter.soft()->kill();
    case Fault::refused_post:
      return;  // Only a server's plan has it.
  }
}

/// For a fault that is about to strike, and that any of the queues may meet.
void Episode::note_device_fault(Fault fault) {
  stage_.note(fault);
  stage_.tally.add_recall(Recall::fault, queues_whereabouts());
}

void Episode::throw_from_handler() {
  Connection& connection = any_connection();
  connection.send_queue().throw_from_next_handler();
  send(connection);
}

void Episode::fail_qp() {
  using Failure = Connection::Failure;
  if (endpoints_ && !dice_.one_in(3) && fail_endpoint() && dice_.one_in(2)) return;
  const unsigned index = dice_.below(connection_count_);
  Connection& connection = *connections_.at(index);
  const auto fail = [&connection, &stage = stage_](Failure failure) {
    const bool failed = connection.fail(failure);
    if (failed) stage.note(Fault::failed_qp);
    return failed;
  };
  // The event of a QP that is destroyed first is never read.
  if (stage_.adapter.soft() == nullptr || ending_.at(index) || !dice_.one_in(3)) {
    return run_somewhere(
        [fail, failure = dice_.pick({Failure::moved_to_error, Failure::bad_remote_address})] {
          fail(failure);
        });
  }
  const ErrorLedger& first = connection.send_queue().errors;
  const ErrorLedger& second = connection.receive_queue().errors;
  const auto both_heard = [&, before = std::pair(first.qp_failures_heard(),
                                                 second.qp_failures_heard())] {
    return first.qp_failures_heard() > before.first && second.qp_failures_heard() > before.second;
  };
  // Half of the time, the report races with the steps that follow.
  const bool waits = dice_.one_in(2);
  if (fail(Failure::fatal_event) && waits && !await("waiting for on_error", both_heard)) {
    stage_.violation(Count::uncontained,
                     "a queue was never told that QP " + std::to_string(index) + " had failed");
  }
}

void Episode::overrun() {
  const auto raise = [this](ErrorLedger& errors, ibv_cq* cq) {
    errors.may_overrun = errors.overran = true;
    stage_.note(Fault::overrun);
    stage_.adapter.soft()->overrun(cq);
  };
  if (endpoints_ && dice_.one_in(2)) raise(endpoints_->errors, endpoints_->cq());
  CheckedQueue& queue = any_queue();
  traffic_flows_ = false;
  if (!dice_.one_in(3)) {
    stage_.tally.add_recall(Recall::fault, queue.whereabouts());
    return raise(queue.errors, queue.ref().cq());
  }
  queue.errors.may_overrun = true;
  queue.resize(1);  // Traffic overruns it for real, and no retire may then say "safe" wrongly.
}

/// Each failed call passes, so traffic must go on and nothing may be lost.
void Episode::fail_poll() {
  ++stage_.failing_calls;
  note_device_fault(Fault::failed_poll);
  stage_.adapter.soft()->fail_call(1, ENOMEM, "ibv_poll_cq");
  any_queue().fence([] {});  // Has it polled now.
}

/// Several fail in a row, so that the next fault finds a queue that is still failing.
void Episode::fail_arming() {
  const testing::SoftDevice soft = *stage_.adapter.soft();
  const auto left = std::make_shared<std::atomic<int>>(1 + dice_.below(4));
  soft.before_arming([stage = shared_stage(), soft, left](ibv_cq*) {
    if ((*left)-- <= 0) return;
    ++stage->failing_calls;
    stage->note(Fault::failed_arming);
    soft.fail_call(1, ENOMEM, "ibv_req_notify_cq");
  });
  add_queue();  // A new queue has yet to be armed, and so has one that traffic wakes.
  send(any_connection());
  await_traffic();
}

void Episode::fail_call() {
  const std::string call = dice_.pick({"ibv_get_cq_event", "ibv_get_async_event", "ibv_create_cq",
                                       "ibv_resize_cq", "ibv_destroy_cq", "ibv_query_qp"});
  if (call == "ibv_destroy_cq" && !setting_.may_refuse_destroys) return;
  ++stage_.failing_calls;
  note_device_fault(Fault::failed_call);
  stage_.adapter.soft()->fail_call(1, ENOMEM, call);
  if (call == "ibv_create_cq") add_queue();
  if (call == "ibv_resize_cq") any_queue().resize(depth_);
}

void Episode::hang() {
  hung_ = true;
  note_device_fault(Fault::hung_adapter);
  stage_.adapter.soft()->hang();
  if (crowd_ || !dice_.one_in(2)) return;
  try {
    crowd_ = std::make_unique<Crowd>(shared_stage(), Dice(dice_.roll()));
  } catch (const Error&) {
    if (!stage_.unsound()) throw;
    return;
  }
  crowd_->start();
}

void Episode::resume() {
  if (crowd_) crowd_->finish(setting_.pulse);
  if (std::exchange(hung_, false)) stage_.adapter.soft()->resume();
}

void Episode::await_lasting_faults() {
  const auto await_report = [this](const ErrorLedger& errors, const std::string& queue) {
    if (await("waiting for on_error", [&] { return errors.owed() == nullptr; })) return true;
    if (const char* const owed = errors.owed()) {
      stage_.violation(Count::uncontained, queue + ": was never told of " + owed);
    }
    return false;
  };
  for (const auto& queue : queues()) {
    if (!await_report(queue->errors, queue->description())) return;
  }
  if (endpoints_) await_report(endpoints_->errors, "the endpoints' queue");
}

}  // namespace cqrt::soak

#include "cli/soak/crowd.h"

#include <cerrno>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "cli/soak/loopback_qp.h"

namespace cqrt::soak {
namespace {

constexpr std::chrono::milliseconds limit{10};
constexpr unsigned largest_crowd = 1024;
/// A crowd needs about two. In series, the largest would need at least twice this many.
constexpr unsigned most_laps = 256;

}  // namespace

Crowd::Crowd(const std::shared_ptr<Stage>& stage, Dice dice)
    : stage_(*stage),
      shared_stage_(stage),
      dice_(dice),
      size_(1 + dice_.size_up_to(largest_crowd)),
      dispatch_(dice_.pick({Dispatch::pool, Dispatch::core})),
      movable_(dice_.one_in(2)) {
  queue_ = make_queue({.name = "the crowd's queue",
                       .dispatch = dispatch_,
                       .core = stage_.choose_core(Dice(dice_.roll()))});
}

Queue Crowd::make_queue(QueueOptions options) {
  const std::shared_ptr<Stage> stage = shared_stage_.lock();
  options.depth = 1;  // The QPs post nothing, and so the CQ has the least room for markers.
  options.movable = movable_;
  options.on_completions = [stage](Batch) {
    stage->violation(Count::other_violations, "a marker of the crowd reached a handler");
  };
  options.on_error = [](const Error&) {};
  options.on_closed = [stage](std::error_code error) {
    if (!stage->accept_close(error, /*in_use=*/false)) {
      stage->violation(Count::other_violations, "the crowd's on_closed got: " + error.message());
    }
    stage->fulfil();
  };
  Queue queue = stage_.runtime.create_queue(stage_.adapter.device(), std::move(options));
  stage_.expect();
  return queue;
}

void Crowd::start() {
  std::vector<OwnedQp> qps;
  while (qps.size() < size_) qps.push_back(make_loopback_qp(stage_.adapter, queue_.cq(), 1));
  for (OwnedQp& qp : qps) {
    if (dice_.one_in(2)) {
      retire(qp.release());
    } else {
      release(queue_, qp.release(), left_);
    }
  }
}

void Crowd::retire(ibv_qp* qp) {
  const auto done = [this, stage = shared_stage_.lock(), qp](std::error_code error) {
    const int due = stage->adapter.allowances().drains ? ETIMEDOUT : EOPNOTSUPP;
    if (!error && !resumed_) {
      stage->violation(Count::unsafe_releases, "retire said safe on a hung adapter");
    } else if (error.value() != due && !resumed_ && !stage->unsound()) {
      stage->violation(Count::uncontained, "retire on a hung adapter gave: " + error.message());
    }
    testing::destroy_qp(qp);
    if (--left_ == 0) stage->notify();
  };
  ++left_;
  if (const std::error_code refusal = queue_.retire(qp, done, limit)) done(refusal);
}

void Crowd::release(const QueueRef& queue, ibv_qp* qp, std::atomic<unsigned>& left) {
  const auto released = [stage = shared_stage_.lock(), &left] {
    if (--left == 0) stage->notify();
  };
  ++left;
  if (const std::error_code refusal = queue.release(qp, testing::destroy_qp, released, limit)) {
    stage_.violation(Count::other_violations, "release: " + refusal.message());
    testing::destroy_qp(qp);
    released();
  }
}

/// Lasts for the limit at least, and for as long as a lone QP takes.
void Crowd::run_lap() {
  const auto deadline = Pulse::Clock::now() + limit;
  try {
    if (!yardstick_queue_) {
      yardstick_queue_ =
          make_queue({.name = "the yardstick's queue", .dispatch = dispatch_, .with = queue_});
    }
    release(yardstick_queue_, make_loopback_qp(stage_.adapter, yardstick_queue_.cq(), 1).release(),
            yardsticks_left_);
  } catch (const std::system_error& error) {
    if (!stage_.unsound()) stage_.violation(Count::other_violations, error.what());
  }
  stage_.wait_until([this] { return yardsticks_left_ == 0; });
  while (left_ != 0 && stage_.wait_for_change(deadline)) {
  }
}

void Crowd::finish(Pulse& pulse) {
  if (std::exchange(finished_, true)) return;
  pulse.beat("waiting for retire on a hung adapter");
  // A dead device makes no more QPs, so there is no yardstick. It also ends every wait at once.
  for (unsigned laps = 0; left_ != 0 && !stage_.killed; ++laps) {
    if (laps == most_laps) {
      stage_.violation(Count::overdue_retires,
                       std::to_string(left_) + " of " + std::to_string(size_) +
                           " QPs on one CQ of a hung adapter were still retiring after " +
                           std::to_string(most_laps) + " others had timed out one by one",
                       left_);
      resumed_ = true;
      stage_.adapter.soft()->resume();
      break;
    }
    run_lap();
    pulse.beat("waiting for retire on a hung adapter");
  }
  stage_.wait_until([this] { return left_ == 0; });
  queue_.close();
  yardstick_queue_.close();
}

}  // namespace cqrt::soak

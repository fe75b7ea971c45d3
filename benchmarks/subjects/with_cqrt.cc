#include "benchmarks/subjects/with_cqrt.h"

#include <algorithm>
#include <stdexcept>
#include <system_error>

namespace cqrt::bench {

Config config_of(const Setup& setup, bool pooled) {
  CoreConfig entry{.cpus = setup.cpus, .vector = setup.vector};
  Config config = setup.config;
  if (pooled) entry.worker_cpus = setup.workers;
  if (pooled && setup.has_worker_on(setup.cpus.front())) {
    // A config may name a CPU only once. With no other to pick, cqrt gives the core a worker's CPU,
    // and would warn of that in every measurement.
    entry.cpus.clear();
    if (config.log_level == LogLevel::warning) config.log_level = LogLevel::error;
  }
  config.cores = {entry};
  return config;
}

CqrtQueues::CqrtQueues(const Setup& setup, Features features)
    : features_(features),
      runtime_(config_of(setup, features.pooled)),
      device_(runtime_.attach(setup.context)) {
  if (setup.has_worker_on(setup.cpus.front()) && !setup.has_worker_on(core(0).cpu().value())) {
    throw std::logic_error("the core should share a worker's CPU, but another CPU was allowed");
  }
}

QueueRef CqrtQueues::open(unsigned depth, unsigned core, std::function<void(Batch)> handler) {
  return open({.depth = depth, .core = core, .on_completions = std::move(handler)});
}

QueueRef CqrtQueues::open(QueueOptions options) {
  options.name = "bench-" + std::to_string(queues_.size());
  options.movable = features_.movable;
  options.direct = features_.direct;
  options.on_error = [this](const Error& error) { fail(error.what()); };
  options.on_closed = [this](std::error_code error) {
    // The QPs outlive the queue only after a loss, which is the fault to report.
    if (error && error != std::errc::device_or_resource_busy) {
      fail("closing a queue failed: " + error.message());
    }
  };
  return queues_.emplace_back(runtime_.create_queue(device_, std::move(options)));
}

std::uint64_t CqrtQueues::moves() const {
  std::uint64_t moves = 0;
  for (const Queue& queue : queues_) moves += queue.stats().moves;
  return moves;
}

void CqrtQueues::begin_closing() const {
  for (const Queue& queue : queues_) queue.close();
}

void CqrtQueues::close(Sample& sample) {
  // With 100,000 closing at once, the last would wait long enough for the runtime to warn of it.
  constexpr std::size_t most_closing = 1024;
  std::size_t begun = 0;
  for (std::size_t index = 0; index < queues_.size(); ++index) {
    for (; begun < std::min(index + most_closing, queues_.size()); ++begun) queues_[begun].close();
    Queue& queue = queues_[index];
    const QueueRef closed = queue;
    queue = Queue();  // Waits, so that the last acks are in the count.
    const QueueStats stats = closed.stats();
    count_events(sample, stats.events, stats.ack_calls);
  }
  queues_.clear();
  const std::lock_guard lock(mutex_);
  count_failure(sample, std::exchange(failure_, {}));
}

void CqrtQueues::fail(const std::string& text) {
  const std::lock_guard lock(mutex_);
  if (failure_.empty()) failure_ = text;
}

ibv_cq* CqrtWaiters::add(Flow& flow, unsigned core) {
  return waiters_.emplace_back(queues_.open(flow.depth(), core, {}), &flow).first.cq();
}

void CqrtWaiters::start() {
  for (const auto& waiter : waiters_) {
    threads_.start(setup_.waiter_cpu(), [this, &waiter] { run(waiter.first, *waiter.second); });
  }
  threads_.wait_until_running();
}

void CqrtWaiters::run(const QueueRef& queue, Flow& flow) const {
  AlignedVector<ibv_wc> buffer(setup_.config.budget);
  for (;;) {
    const WaitResult result = queue.wait(buffer);
    if (result.error == std::errc::operation_canceled) return;
    if (result.error) throw std::system_error(result.error, "waiting on a queue failed");
    flow.handle({buffer.data(), result.count});
  }
}

void CqrtWaiters::close(Sample& sample) {
  queues_.close(sample);
  threads_.stop();
  count_failure(sample, threads_.failure());
}

}  // namespace cqrt::bench

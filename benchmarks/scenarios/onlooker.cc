#include "benchmarks/scenarios/onlooker.h"

#include <thread>

#include "runtime/monitor/client.h"

namespace cqrt::bench {

Onlooker::Onlooker(const Trial& trial) : patience_(trial.patience) {
  if (trial.read_stats && trial.subject.starts_with("cqrt")) {
    socket_ = trial.testbed.setup().config.stats_socket;
  }
}

void Onlooker::wait(Duration length) {
  constexpr Duration period = std::chrono::milliseconds(100);
  const Time end = Clock::now() + length;
  for (; !socket_.empty() && next_read_ < end; next_read_ += period) {
    std::this_thread::sleep_until(next_read_);
    detail::fetch_snapshot(socket_, patience_);
    ++snapshots_;
  }
  std::this_thread::sleep_until(end);
}

void Onlooker::count_into(Sample& sample) const {
  if (!socket_.empty()) sample.figures[figure::snapshots] = snapshots_;
}

}  // namespace cqrt::bench

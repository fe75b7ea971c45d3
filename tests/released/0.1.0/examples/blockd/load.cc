#include "examples/blockd/load.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iomanip>
#include <iostream>
#include <map>
#include <random>
#include <stdexcept>

namespace blockd {
namespace {

using Clock = std::chrono::steady_clock;

/// Keeps the top 8 bits of each time, so it is within 1% and stays small however long the run.
class Latencies {
 public:
  void add(Clock::duration time) {
    const auto ns = static_cast<std::uint64_t>(std::chrono::nanoseconds(time).count());
    const auto dropped_bits = std::bit_width(ns >> 8U);
    ++counts_[ns >> dropped_bits << dropped_bits];
    ++total_;
  }

  [[nodiscard]] double total() const { return static_cast<double>(total_); }

  [[nodiscard]] double microseconds_at(double quantile) const {
    std::uint64_t seen = 0;
    for (const auto& [ns, count] : counts_) {
      seen += count;
      if (static_cast<double>(seen) >= quantile * total()) return static_cast<double>(ns) / 1000;
    }
    return 0;
  }

 private:
  std::map<std::uint64_t, std::uint64_t> counts_;
  std::uint64_t total_ = 0;
};

}  // namespace

void run_load(Client& client, const Load& load) {
  if (load.length < load.block_size) {
    throw std::invalid_argument("the range is smaller than one block; lower --block-size");
  }
  std::mt19937_64 random(std::random_device{}());
  std::array<Clock::time_point, max_depth> sent_at{};
  const auto submit = [&](unsigned slot) {
    const Command command = random() % 100 < load.write_percent ? Command::write : Command::read;
    const std::uint64_t block = random() % (load.length / load.block_size);
    sent_at.at(slot) = Clock::now();
    client.submit(
        client.request(slot, command, load.offset + block * load.block_size, load.block_size));
  };
  for (unsigned slot = 0; slot < load.depth; ++slot) {
    std::ranges::generate(client.data(slot).first(load.block_size),
                          [&] { return static_cast<std::byte>(random()); });
  }

  Latencies latencies;
  const Clock::time_point start = Clock::now();
  for (unsigned slot = 0; slot < load.depth; ++slot) submit(slot);
  for (unsigned in_flight = load.depth; in_flight != 0;) {
    const unsigned slot = client.await_any();
    require_ok(client.finish(slot));
    const Clock::time_point now = Clock::now();
    if (latencies.total() == 0) std::cerr << "running for " << load.time.count() << " s\n";
    latencies.add(now - sent_at.at(slot));
    if (now - start < load.time) {
      submit(slot);
    } else {
      --in_flight;
    }
  }

  const double iops =
      latencies.total() / std::chrono::duration<double>(Clock::now() - start).count();
  std::cout << std::fixed << std::setprecision(1) << iops << " IOPS, "
            << iops * load.block_size / (1024 * 1024) << " MiB/s, latency p50 "
            << latencies.microseconds_at(0.5) << " us, p99 " << latencies.microseconds_at(0.99)
            << " us, p99.9 " << latencies.microseconds_at(0.999) << " us\n";
}

}  // namespace blockd

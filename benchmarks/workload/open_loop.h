#pragma once

// Latency under a load that does not wait for answers. Each message has a time at which it is due,
// and its latency counts from then, so a delay is charged to every message that it holds up.

#include <atomic>
#include <cstdint>
#include <vector>

#include "benchmarks/measure/histogram.h"
#include "benchmarks/workload/flow.h"

namespace cqrt::bench {

/// The messages of one queue.
///
/// Thread: `has_room` and `send` on the generator's.
class Probe final : public Flow {
 public:
  /// As the time at which a message was due: its latency is not recorded.
  static constexpr Time warming_up{};

  explicit Probe(unsigned depth) : Flow(depth), due_(check().lanes()) {}

  [[nodiscard]] bool has_room();
  void send(Time due);

  void handle(Completions completions) override {
    const Time now = Clock::now();
    std::uint64_t arrived = 0;
    for (const ibv_wc& completion : completions) {
      if (!check().accept(completion)) continue;
      ++arrived;
      const Time due = due_of(completion.wr_id).load(std::memory_order_relaxed);
      if (due != warming_up) latency_.record(now - due);
    }
    count_handled(arrived);
  }

  /// Once no handler can run any more.
  [[nodiscard]] const Histogram& latency() const { return latency_; }

 private:
  // The post and the poll order the accesses.
  std::atomic<Time>& due_of(std::uint64_t number) { return due_[number & (due_.size() - 1)]; }

  alignas(cache_line) AlignedVector<std::atomic<Time>> due_;
  alignas(cache_line) Histogram latency_;
  alignas(cache_line) std::uint64_t known_handled_ = 0;  // Spares the handler's cache line.
};

/// How the generator passes the time until a message is due.
enum class Pacing {
  spin,   ///< On a CPU of its own.
  yield,  ///< Beside a thread that seldom runs: it spins, but offers the CPU during longer gaps.
  sleep,  ///< Beside a thread that handles every message.
};

/// Sends on the calling thread, to probes picked at random, with exponential gaps.
class Generator {
 public:
  Generator(std::vector<Probe*> probes, Duration mean_gap, Pacing pacing, std::uint64_t seed)
      : probes_(std::move(probes)), mean_gap_(mean_gap), pacing_(pacing), seed_(seed) {}

  void warm_up(Duration length) { run(length, /*recorded=*/false); }
  /// At least one message falls due. The same seed gives the same times.
  void measure(Duration length) { run(length, /*recorded=*/true); }

  /// How long after its time each message was posted.
  [[nodiscard]] const Histogram& lateness() const { return lateness_; }
  /// How long the messages had waited that were due but still not posted when the time was up.
  [[nodiscard]] const Histogram& unsent() const { return unsent_; }

 private:
  void run(Duration length, bool recorded);
  [[nodiscard]] Time wait_until(Time due) const;

  std::vector<Probe*> probes_;
  Duration mean_gap_;
  Pacing pacing_;
  std::uint64_t seed_;
  Histogram lateness_;
  Histogram unsent_;
};

}  // namespace cqrt::bench

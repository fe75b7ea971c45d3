// A handler that spreads the work of each completion over its pool.

#include <cqrt/parallel.h>

#include <algorithm>
#include <random>
#include <string>

#include "benchmarks/scenarios/observe.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/make_subject.h"
#include "benchmarks/workload/checksum.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

// Enough to keep the queue hot, and few enough that a batch is short beside a measurement.
constexpr unsigned chunks_in_flight = 4;

/// A chunk of random data for each request in flight, with the checksum that one thread finds.
class Chunks {
 public:
  explicit Chunks(std::uint64_t seed) : chunks_(chunks_in_flight) {
    constexpr std::size_t mebibyte = std::size_t{1} << 20U;
    std::minstd_rand random(seed);
    for (Chunk& chunk : chunks_) {
      chunk.words.resize(mebibyte / sizeof(std::uint32_t));
      std::generate(chunk.words.begin(), chunk.words.end(), std::ref(random));
      chunk.expected = checksum(chunk.words);
    }
  }

  void verify_next() {
    const Chunk& chunk = chunks_[verified_++ % chunks_.size()];
    const Checksum found = cqrt::parallel([&chunk] { return checksum_in_parallel(chunk.words); });
    if (found != chunk.expected) ++wrong_;
  }

  /// Once no handler can run any more.
  [[nodiscard]] Faults faults() const {
    return {.failed = wrong_, .first_failure = wrong_ > 0 ? "a chunk's checksum was wrong" : ""};
  }

 private:
  struct Chunk {
    AlignedVector<std::uint32_t> words;
    Checksum expected;
  };

  std::vector<Chunk> chunks_;
  std::uint64_t verified_ = 0;
  std::uint64_t wrong_ = 0;
};

}  // namespace

Sample measure_forkjoin(const Trial& trial) {
  const Setup setup = trial.testbed.setup_with_pool(trial.value);
  Chunks chunks(trial.seed);
  Rig<Stream> rig(trial, 1, make_subject<Stream>(trial.subject, setup));
  Stream& stream = rig.add(0, chunks_in_flight, [&chunks](std::uint64_t completions) {
    for (; completions > 0; --completions) chunks.verify_next();
  });
  rig.subject().start();
  stream.start();

  Sample sample = observe(trial, rig.flows(), trial.warm_up());
  rig.finish(sample);
  sample.faults.add(chunks.faults());
  if (setup.has_worker_on(setup.cpus.front())) {
    sample.notes.emplace_back("The core shares a CPU with one of the workers.");
  }
  return sample;
}

}  // namespace cqrt::bench

// Saturated queues that were made on the wrong core: how fast they run, and how soon.

#include <algorithm>
#include <array>
#include <future>
#include <limits>
#include <system_error>

#include "benchmarks/measure/threads.h"
#include "benchmarks/measure/timeline.h"
#include "benchmarks/scenarios/observe.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/with_cqrt.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

using namespace std::chrono_literals;

constexpr unsigned cores = 2;
constexpr unsigned queues = 8;
constexpr unsigned skewed_depth = 128;
constexpr Duration work = 5us;
/// The time that the target allows for moving queues. The rate is measured after it.
constexpr Duration settling = 20ms;

using StreamsOfCores = std::array<std::vector<Stream*>, cores>;

/// The handlers' work, and a record of when each queue did it.
class RecordedWork {
 public:
  explicit RecordedWork(Duration length) : timelines_(queues, Timeline(length)) {}

  Work of_queue(unsigned index) {
    return [this, index](std::uint64_t completions) {
      const Time begin = Clock::now();
      const Time end = spin_until(begin + work * completions);
      timelines_[index].record(begin - start_, end - start_, completions);
    };
  }

  /// Just before the load starts.
  void start() { start_ = Clock::now(); }

  /// Once no handler can run any more. The mark is 0.9 of what the cores could do with no overhead,
  /// which no placement beats. A subject's own final rate would be reached at once by doing
  /// nothing.
  void count_into(Sample& sample) const {
    Timeline all = timelines_.front();
    for (unsigned index = 1; index < queues; ++index) all.merge(timelines_[index]);
    const auto reached = all.time_to_reach(0.9 * cores / in_microseconds(work), /*window=*/2ms);
    sample.figures[figure::reached_ms] =
        reached ? in_milliseconds(*reached) : std::numeric_limits<double>::infinity();
    if (!reached) {
      sample.notes.emplace_back(
          "In at least one repeat, the rate did not reach 0.9 of what two cores can handle.");
    }
  }

 private:
  std::vector<Timeline> timelines_;
  Time start_;
};

/// Each core starts its own streams, because a saturated core could keep this thread from starting
/// the rest. For the same reason, this thread should be on the last core's CPU.
void start_on_cores(const CqrtQueues& subject, const StreamsOfCores& streams) {
  std::vector<std::future<void>> started;
  std::error_code failure;
  for (unsigned core = 0; core < cores && !failure; ++core) {
    const auto task = std::make_shared<std::packaged_task<void()>>([&own = streams[core]] {
      for (Stream* stream : own) stream->start();
    });
    started.push_back(task->get_future());
    failure = subject.core(core).post([task] { (*task)(); });
  }
  for (const std::future<void>& each : started) each.wait();
  if (failure) throw std::system_error(failure, "posting to a core failed");
  for (std::future<void>& each : started) each.get();
}

}  // namespace

Sample measure_skew(const Trial& trial) {
  const Setup setup = trial.testbed.setup(cores);
  const bool spread = trial.case_name == "even" || trial.subject == "placed";
  const Duration warm_up = std::max(trial.warm_up(), settling);
  RecordedWork recorded(std::min<Duration>(warm_up + trial.length, 1s));

  auto subject = std::make_unique<CqrtHandlers<Stream>>(
      setup, Features{.movable = trial.subject == "cqrt-movable"});
  const CqrtQueues& its_queues = subject->queues();
  Rig<Stream> rig(trial, queues, std::move(subject));
  StreamsOfCores streams;
  for (unsigned index = 0; index < queues; ++index) {
    const unsigned core = spread ? index % cores : 0;
    streams[core].push_back(&rig.add(core, skewed_depth, recorded.of_queue(index)));
  }
  {
    const ScopedPin pin(setup.cpus.back());
    recorded.start();
    start_on_cores(its_queues, streams);
  }

  Sample sample = observe(trial, rig.flows(), warm_up);
  // Read under load, since each borrowed queue moves once more when it goes cold.
  sample.figures[figure::moves] = static_cast<double>(its_queues.moves());
  rig.finish(sample);
  recorded.count_into(sample);
  note_if_coarse(trial, work * std::min(setup.config.budget, skewed_depth), sample);
  return sample;
}

}  // namespace cqrt::bench

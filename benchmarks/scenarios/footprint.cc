// What queues cost apart from their traffic: CPU while idle, opening and closing, and memory.

#include "benchmarks/measure/meters.h"
#include "benchmarks/scenarios/onlooker.h"
#include "benchmarks/scenarios/rig.h"
#include "benchmarks/subjects/make_subject.h"
#include "benchmarks/workload/stream.h"

namespace cqrt::bench {
namespace {

constexpr unsigned depth = 16;

std::vector<Stream*> add_streams(Rig<Stream>& rig, std::size_t count) {
  std::vector<Stream*> streams(count);
  for (Stream*& stream : streams) stream = &rig.add(0, depth);
  return streams;
}

/// False if a message did not arrive.
bool send_one_on_each(Rig<Stream>& rig, const std::vector<Stream*>& streams) {
  for (Stream* stream : streams) stream->start(1);
  return rig.drain();
}

/// The bytes that the device's CQs take when nothing else is attached to them.
std::int64_t bytes_of_bare_cqs(const Setup& setup, std::size_t count) {
  const Owned<ibv_comp_channel> channel = create_channel(setup);
  std::vector<Owned<ibv_cq>> cqs;
  cqs.reserve(count);
  const MemoryMeter memory;
  while (cqs.size() < count) {
    cqs.push_back(own("ibv_create_cq",
                      testing::create_cq(setup.context, depth, nullptr, channel.get(), 0),
                      testing::destroy_cq));
  }
  return memory.bytes();
}

}  // namespace

Sample measure_idle(const Trial& trial) {
  const Setup setup = trial.testbed.setup_for(trial.subject);
  Rig<Stream> rig(trial, trial.value, make_subject<Stream>(trial.subject, setup));
  const std::vector<Stream*> streams = add_streams(rig, trial.value);
  rig.subject().start();

  // The queues have been in use before the silence, and must still answer after it.
  Sample sample;
  if (send_one_on_each(rig, streams)) {
    Onlooker onlooker(trial);
    onlooker.wait(trial.warm_up());
    const CpuMeter cpu;
    onlooker.wait(trial.length);
    sample.figures[figure::cpu_percent] = cpu.percent();
    onlooker.count_into(sample);
    for (Stream* stream : streams) stream->start(1);
  }
  rig.finish(sample);
  return sample;
}

Sample measure_churn(const Trial& trial) {
  Rig<Stream> rig(trial, trial.value,
                  std::make_unique<CqrtHandlers<Stream>>(trial.testbed.setup_for(trial.subject)));
  Sample sample;
  std::uint64_t queues = 0;
  const CpuMeter cpu;
  const Time start = Clock::now();
  do {
    for (Stream* stream : add_streams(rig, trial.value)) stream->start(1);
    rig.finish(sample);
    rig.clear();
    queues += trial.value;
  } while (Clock::now() < start + trial.length && !sample.faults.any());

  const double rate = static_cast<double>(queues) / in_seconds(Clock::now() - start);
  sample.figures[figure::cpu_percent] = cpu.percent();
  sample.figures[figure::queues_per_second] = rate;
  sample.figures[figure::mpps] = rate / 1e6;
  return sample;
}

Sample measure_memory(const Trial& trial) {
  const Setup setup = trial.testbed.setup_for(trial.subject);
  trial.testbed.require(trial.value + 1, 2);
  const std::int64_t device_bytes = bytes_of_bare_cqs(setup, trial.value);

  auto subject =
      std::make_unique<CqrtHandlers<Stream>>(setup, Features{.pooled = !setup.workers.empty()});
  subject->reserve(trial.value + 1);
  Rig<Stream> rig(trial, 2, std::move(subject));
  // The first queue pays for what a core needs only once. Idle queues can share one handler.
  const bool first_answered = send_one_on_each(rig, add_streams(rig, 1));
  Stream& silent = rig.make(depth);
  Stream& last = rig.make(depth);

  Sample sample;
  const MemoryMeter memory;
  const Time start = Clock::now();
  for (std::size_t count = 1; count < trial.value; ++count) rig.subject().add(silent, 0);
  // The core takes queues in order, so it has them all once the last one answers.
  last.attach(rig.fabric().connect_writer(rig.subject().add(last, 0), depth));
  if (first_answered && send_one_on_each(rig, {&last})) {
    const Duration elapsed = Clock::now() - start;
    const std::int64_t bytes = memory.bytes();
    const auto queues = static_cast<double>(trial.value);
    sample.figures[figure::bytes_per_queue] = static_cast<double>(bytes - device_bytes) / queues;
    sample.figures[figure::total_mib] = static_cast<double>(bytes) / (1024 * 1024);
    sample.figures[figure::open_us_per_queue] = in_microseconds(elapsed) / queues;
    sample.figures[figure::open_seconds] = in_seconds(elapsed);
  }
  rig.finish(sample);
  return sample;
}

}  // namespace cqrt::bench

// An echo server on one CPU, with all of its clients on another.

#include "benchmarks/measure/allocations.h"
#include "benchmarks/measure/meters.h"
#include "benchmarks/measure/threads.h"
#include "benchmarks/scenarios/scenario.h"
#include "benchmarks/subjects/echo_server.h"
#include "benchmarks/workload/echo_clients.h"

namespace cqrt::bench {
namespace {

Sample drive(const Trial& trial, EchoClients& clients) {
  const ScopedPin off_the_server(trial.testbed.generator_cpu());
  clients.start();
  clients.run_for(trial.warm_up());

  const CpuMeter cpu;
  const AllocationMeter allocations;
  const std::uint64_t replies_before = clients.replies();
  const Duration idle_before = clients.idle();
  const Time start = Clock::now();
  clients.run_for(trial.length);
  const Duration elapsed = Clock::now() - start;

  Sample sample;
  allocations.count_into(sample);
  sample.figures[figure::cpu_percent] = cpu.percent();
  sample.figures[figure::mpps] =
      static_cast<double>(clients.replies() - replies_before) / in_microseconds(elapsed);
  sample.figures[figure::clients_idle_percent] =
      100 * in_seconds(clients.idle() - idle_before) / in_seconds(elapsed);

  clients.drain(trial.patience);
  sample.figures[figure::completions] = static_cast<double>(clients.replies());
  return sample;
}

}  // namespace

Sample measure_rpc(const Trial& trial) {
  const Testbed& testbed = trial.testbed;
  const EchoLoad load{.clients = static_cast<unsigned>(trial.value)};
  static_cast<void>(testbed.generator_cpu());  // Skips before anything is built.
  testbed.require(2, load.clients);
  testbed.require_srq(load.fewest_buffers(), load.cq_depth(load.fewest_buffers()));

  const Setup setup = testbed.setup();
  Fabric fabric(setup.context, testbed.gid_index(), 1, testbed.port());
  EchoClients clients(fabric.pd(), load);
  const std::unique_ptr<EchoServer> server =
      (trial.subject == "raw" ? make_raw_echo : make_cqrt_echo)(setup, fabric.pd(), load);
  // One side at a time, so that the server's QPs have consecutive numbers, as on a host of its own.
  std::vector<ibv_qp*> accepted(load.clients);
  for (ibv_qp*& qp : accepted) qp = server->accept();
  for (ibv_qp* qp : accepted) fabric.join(clients.add(), qp);
  server->start();

  Sample sample = drive(trial, clients);
  server->close(sample);
  sample.faults.add(clients.faults());
  return sample;
}

}  // namespace cqrt::bench

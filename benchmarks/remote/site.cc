#include "benchmarks/remote/site.h"

#include <stdexcept>

#include "affinity/thread_mask.h"
#include "benchmarks/cm/iwarp.h"

namespace cqrt::bench::remote {

std::unique_ptr<Endpoint> make_endpoint(const Site& site, Peer& peer, Spec spec, Role role) {
  spec.iwarp = is_iwarp(peer.id().verbs);
  spec.entries = site.entries;
  check(spec, role, device_limits(peer.id()));
  if (const std::size_t cpus = affinity::affinity_of_thread().size(); spec.cores > cpus) {
    throw std::invalid_argument("--cores is " + std::to_string(spec.cores) +
                                ", and the CPUs that the process may use number " +
                                std::to_string(cpus));
  }
  Config config = site.config;
  config.device = device_name(peer.id());
  return std::make_unique<Endpoint>(
      peer.id().verbs, spec, role, config, [&peer] { peer.wake(); },
      [&peer] { peer.wait(Duration::zero()); });
}

QpTerms terms_of(const Endpoint& endpoint, const Spec& spec, unsigned qp) {
  return {.qp = endpoint.qp(qp),
          .remote_access = endpoint.remote_access(),
          .reads_in_flight = spec.operation == Operation::read ? spec.reads_in_flight : 0};
}

bool await_traffic(Peer& peer, Endpoint& endpoint, Duration patience, Duration interval,
                   const std::function<bool(const Tally&)>& complete) {
  std::uint64_t steps = 0;
  Time moved = Clock::now();
  for (;;) {
    const Tally tally = endpoint.tally();
    if (tally.faults.failed > 0) return false;
    if (complete(tally)) return true;
    const std::uint64_t now_steps = tally.completions + tally.arrived;
    if (std::exchange(steps, now_steps) != now_steps) moved = Clock::now();
    if (Clock::now() - moved > patience) return false;
    peer.wait(interval);
    if (peer.has_message()) peer.reject(peer.receive());
  }
}

}  // namespace cqrt::bench::remote

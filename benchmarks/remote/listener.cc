#include "benchmarks/remote/listener.h"

#include <algorithm>
#include <cerrno>
#include <random>
#include <stdexcept>
#include <utility>

#include "benchmarks/measure/meters.h"

namespace cqrt::bench::remote {
namespace {

constexpr int backlog = 16;

std::uint64_t new_token() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

/// Waits for the client's next move, which heartbeats alone must not put off for ever.
void await_client_until(Peer& peer, Duration limit, const char* flag,
                        const std::function<bool()>& moved) {
  for (const Time deadline = Clock::now() + limit; !peer.has_message() && !moved(); peer.wait()) {
    if (Clock::now() < deadline) continue;
    const std::string reason = std::string("it took longer than the listener's ") + flag;
    peer.send(Refusal{reason});
    peer.wait();  // Lets that leave.
    throw std::runtime_error("dropped " + peer.name() + ": " + reason);
  }
}

}  // namespace

Listener::Listener(Site site, const Limits& limits, Address address,
                   std::function<void(const std::string&)> say)
    : site_(std::move(site)), limits_(limits), say_(std::move(say)), id_(channel_.create_id()) {
  if (rdma_bind_addr(id_.get(), address.get()) != 0 || rdma_listen(id_.get(), backlog) != 0) {
    const int error = errno;
    fail("listening on " + address.text(), error,
         error == EADDRINUSE || error == EACCES
             ? "choose another --port"
             : "--bind needs the address of one of this host's RDMA interfaces");
  }
}

Address Listener::address() const { return Address(*rdma_get_local_addr(id_.get())); }

void Listener::serve(const std::function<void(const Peer&, const Measurement&)>& on_measurement) {
  Job* current = nullptr;
  Peer peer(channel_, await_client(), site_.patience,
            [this, &current](CmEvent event) { handle(std::move(event), *current); });
  peer.open(Role::listener);
  accept_connection(peer.id(), peer.terms());
  say_("serving " + peer.name() + " on " + device_name(peer.id()));

  for (;;) {
    Job job;
    current = &job;
    await_client_until(peer, std::chrono::seconds(limits_.seconds), "--max-seconds",
                       [] { return false; });
    const Message message = peer.receive();
    if (std::holds_alternative<Goodbye>(message)) return;
    const auto request = peer.expect<Request>(message);
    if (admit(peer, request.spec, job)) on_measurement(peer, measure(peer, request.region, job));
  }
}

OwnedId Listener::await_client() {
  for (;;) {
    CmEvent event = channel_.next(Time::max()).value();
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
      id_.reset();
      throw std::runtime_error(explain(event));
    }
    if (!event.request) continue;
    try {
      if (decode_greeting(event.data).token == 0) return std::move(event.request);
      turn_away(*event.id, "that session is over");
    } catch (const ProtocolError& error) {
      turn_away(*event.id, error.what());
    }
  }
}

bool Listener::admit(Peer& peer, const Spec& spec, Job& job) const {
  try {
    check(spec);
    check(spec, limits_);
    job.endpoint = make_endpoint(site_, peer, spec, Role::listener);
  } catch (const std::exception& error) {
    say_("refused " + peer.name() + ": " + error.what());
    peer.send(Refusal{error.what()});
    return false;
  }
  job.spec = spec;
  job.token = new_token();
  peer.send(Grant{job.token, job.endpoint->region()});
  return true;
}

Measurement Listener::measure(Peer& peer, Region region, Job& job) const {
  const Spec& spec = job.spec;
  Endpoint& endpoint = *job.endpoint;
  while (job.established < spec.qps) {
    await_client_until(peer, site_.patience, "--timeout",
                       [&job, before = job.established] { return job.established > before; });
    if (peer.has_message()) peer.reject(peer.receive());
  }
  endpoint.prepare(region);
  const CpuMeter meter;
  peer.send(Ready{});

  // The slack lets a run of exactly the longest duration start and drain.
  await_client_until(peer, std::chrono::seconds(limits_.seconds) + site_.patience, "--max-seconds",
                     [] { return false; });
  const auto client = peer.expect<Outcome>(peer.receive());
  const double cpu_percent = meter.percent();

  const bool counts_arrivals = spec.posts_receives(Role::listener) || spec.watches_memory();
  const std::uint64_t expected = counts_arrivals ? client.messages : 0;
  const bool complete = client.faults.failed == 0 &&
                        await_traffic(peer, endpoint, site_.patience, std::chrono::milliseconds(1),
                                      [expected](const Tally& tally) {
                                        return tally.busy_qps == 0 && tally.arrived >= expected;
                                      });
  if (complete && !counts_arrivals) {
    // On iWARP a write completes when TCP has taken it, so the client's outcome can overtake it.
    await_traffic(peer, endpoint, site_.patience, std::chrono::milliseconds(1),
                  [&endpoint](const Tally&) { return endpoint.has_payload(); });
  }
  Tally tally = endpoint.finish(complete);
  tally.faults.lost += expected - std::min(expected, tally.arrived);
  tally.faults.duplicated += tally.arrived - std::min(expected, tally.arrived);

  const Outcome own = outcome_of(tally, cpu_percent);
  peer.send(own);
  Measurement measurement = combine(spec, Role::listener, tally, client, own);
  measurement.cpus = endpoint.cpus();
  measurement.in_place = endpoint.in_place();
  return measurement;
}

void Listener::handle(CmEvent event, Job& job) {
  if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) {
    if (event.id == id_.get()) id_.reset();
    throw std::runtime_error(explain(event));
  }
  if (event.type == RDMA_CM_EVENT_ESTABLISHED) ++job.established;
  if (!event.request) return;

  try {
    const Greeting greeting = decode_greeting(event.data);
    if (!job.endpoint || greeting.token != job.token) {
      return turn_away(*event.id, "it is busy with another client");
    }
    if (greeting.qp != job.ids.size() || greeting.qp >= job.spec.qps) {
      return turn_away(*event.id, "that QP was not asked for");
    }
  } catch (const ProtocolError& error) {
    return turn_away(*event.id, error.what());
  }
  const QpTerms terms = terms_of(*job.endpoint, job.spec, job.ids.size());
  if (event.id->verbs != terms.qp->context) {
    return turn_away(*event.id, "that QP came in through another device");
  }
  job.ids.push_back(std::move(event.request));
  bring_up(*event.id, terms);
  accept_connection(*event.id, terms);
}

void Listener::turn_away(rdma_cm_id& id, const std::string& reason) const {
  say_("refused " + Address(*rdma_get_peer_addr(&id)).text() + ": " + reason);
  reject_connection(id, reason);
}

}  // namespace cqrt::bench::remote

#include "benchmarks/remote/client.h"

#include <cerrno>
#include <stdexcept>
#include <utility>

#include "benchmarks/cm/iwarp.h"
#include "benchmarks/measure/meters.h"

namespace cqrt::bench::remote {

Client::Client(Site site, const Route& route) : site_(std::move(site)), route_(route) {
  auto peer = std::make_unique<Peer>(channel_, resolve(), site_.patience, [this](CmEvent event) {
    events_.push_back(std::move(event));
  });
  connect(peer->id(), peer->terms(), {}, [&peer] { peer->open(Role::client); });
  peer_ = std::move(peer);
  // So that the data QPs take the same device.
  route_.source = Address(*rdma_get_local_addr(&peer_->id())).with_port(0);
}

Client::~Client() {
  try {
    // The listener hangs up, so that the goodbye cannot be overtaken by the disconnect.
    peer_->send(Goodbye{});
    for (const Time end = Clock::now() + site_.patience; Clock::now() < end;) peer_->wait();
  } catch (const std::exception&) {
    return;
  }
}

Measurement Client::measure(const Spec& spec, const std::function<void()>& at_start) {
  std::vector<OwnedId> ids;
  const std::unique_ptr<Endpoint> endpoint = make_endpoint(site_, *peer_, spec, Role::client);
  peer_->send(Request{spec, endpoint->region()});
  const auto grant = peer_->expect<Grant>(peer_->receive());
  events_.clear();  // Those of earlier measurements, whose ids' addresses may be used again.
  for (unsigned qp = 0; qp < spec.qps; ++qp) {
    rdma_cm_id& id = *ids.emplace_back(resolve());
    const QpTerms terms = terms_of(*endpoint, spec, qp);
    connect(id, terms, {grant.token, qp}, [&] { bring_up(id, terms); });
  }
  endpoint->prepare(grant.region);
  std::ignore = peer_->expect<Ready>(peer_->receive());
  if (at_start) at_start();

  const CpuMeter meter;
  endpoint->start();
  const bool complete = await_traffic(*peer_, *endpoint, site_.patience, std::chrono::seconds(1),
                                      [](const Tally& tally) { return tally.busy_qps == 0; });
  const double cpu_percent = meter.percent();
  Tally tally = endpoint->finish(complete);
  if (!complete && tally.faults.failed == 0) {
    tally.faults.add({.failed = 1, .first_failure = "the traffic stood still for --timeout"});
  }

  const Outcome own = outcome_of(tally, cpu_percent);
  peer_->send(own);
  Measurement measurement =
      combine(spec, Role::client, tally, own, peer_->expect<Outcome>(peer_->receive()));
  measurement.cpus = endpoint->cpus();
  measurement.in_place = endpoint->in_place();
  return measurement;
}

void Client::idle_until(const std::function<bool()>& done) {
  while (!done()) peer_->wait(Duration::zero());
}

OwnedId Client::resolve() {
  const auto limit = static_cast<int>(in_seconds(site_.patience) * 1e3);
  OwnedId id = channel_.create_id();
  if (route_.tos &&
      rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*route_.tos, 1) != 0) {
    fail("setting --tos", errno);
  }
  if (rdma_resolve_addr(id.get(), route_.source ? route_.source->get() : nullptr,
                        route_.listener.get(), limit) != 0) {
    const int error = errno;
    fail("finding a route to " + route_.listener.text(), error,
         "both ends need an address on an RDMA interface");
  }
  await(*id, RDMA_CM_EVENT_ADDR_RESOLVED);
  if (rdma_resolve_route(id.get(), limit) != 0) fail("rdma_resolve_route", errno);
  await(*id, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

void Client::connect(rdma_cm_id& id, const QpTerms& terms, Greeting greeting,
                     const std::function<void()>& bring_qp_up) {
  if (is_iwarp(id.verbs)) {
    bring_qp_up();
    request_connection(id, terms, greeting);
    return await(id, RDMA_CM_EVENT_ESTABLISHED);
  }
  request_connection(id, terms, greeting);
  await(id, RDMA_CM_EVENT_CONNECT_RESPONSE);
  bring_qp_up();
  if (rdma_establish(&id) != 0) fail("rdma_establish", errno);
}

void Client::await(const rdma_cm_id& id, rdma_cm_event_type wanted) {
  const std::string failure = "cannot connect to " + route_.listener.text() + ": ";
  const Time deadline = Clock::now() + site_.patience;
  for (;;) {
    for (; !events_.empty(); events_.pop_front()) {
      if (events_.front().id != &id) continue;
      if (events_.front().type == wanted) return events_.pop_front();
      throw std::runtime_error(failure + explain(events_.front()));
    }
    if (Clock::now() > deadline) throw std::runtime_error(failure + "no answer within --timeout");
    if (peer_) {
      peer_->wait();
    } else if (std::optional<CmEvent> event = channel_.next(deadline)) {
      events_.push_back(std::move(*event));
    }
  }
}

}  // namespace cqrt::bench::remote

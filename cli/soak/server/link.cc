#include "cli/soak/server/link.h"

#include <string>
#include <system_error>

namespace cqrt::soak {

Link::Link(Server& server, unsigned index, const std::function<void()>& after_close, Dice dice)
    : health(server, "shared endpoint " + std::to_string(2 * index) + " or its partner") {
  const std::lock_guard lock(mutex_);
  try {
    add_peers(server, index, dice);
    Peer& first = peers.front();
    Peer& last = peers.back();
    first.open(last, after_close);
    if (&last != &first) last.open(first, [] {});
    // The mutex keeps the QPs alive, though a closing endpoint gives null.
    if (!last.connected_early) {
      server.stage.adapter.connect(first.side.endpoint.qp(), last.side.endpoint.qp());
    }
    connected_ = true;
  } catch (const std::system_error& error) {
    server.stage.tally.add(Count::opens_failed);
    if (health.sound() && !server.stage.unsound() && server.refusals == 0) {
      server.stage.violation(Count::other_violations, std::string("opening: ") + error.what());
    }
    for (Peer& peer : peers) peer.side.close();
  }
  for (Peer& peer : peers) peer.side.ready = true;
}

void Link::add_peers(Server& server, unsigned index, Dice& dice) {
  const auto role = [&](unsigned place) {
    const std::uint64_t id = (dice.roll() >> 32U << 8U) + 2 * std::uint64_t{index} + place;
    if (server.receives && !dice.one_in(3)) return Peer::Role{id, Reception::shared};
    if (dice.one_in(4)) return Peer::Role{id, Reception::deaf};
    return Peer::Role{id, dice.pick({Reception::own, Reception::operations})};
  };
  const Peer::Role first = role(0);
  const Peer::Role last = dice.one_in(4) ? first : role(1);
  peers.emplace_back(server, health, mutex_, first, last, Dice(dice.roll()));
  if (last.id == first.id) return;
  peers.emplace_back(server, health, mutex_, last, first, Dice(dice.roll()));
}

void Link::finish() {
  for (Peer& peer : peers) peer.finish();
  health.finish();
}

}  // namespace cqrt::soak

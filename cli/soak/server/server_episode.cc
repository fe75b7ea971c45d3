#include "cli/soak/server/server_episode.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "cli/soak/server/failing_open.h"
#include "cli/soak/server/roll_call.h"

namespace cqrt::soak {
namespace {

using std::chrono::microseconds;

constexpr unsigned most_links = 12;
constexpr unsigned longest_burst = 1024;
constexpr unsigned longest_wait_us = 4096;
/// For what no callback announces.
constexpr microseconds time_between_looks{1000};

/// A plain software device may withhold the event that confirms the drain of a QP on an SRQ. cqrt
/// does not expect that of it, so each close then takes an Endpoint's limit.
bool has_time_for_an_srq(const Setting& setting) {
  return setting.adapter.soft() == nullptr || !setting.options.like.empty() ||
         setting.adapter.confirms_srq_drains() || setting.may_hang_for_long;
}

std::shared_ptr<Stage> make_stage(const Setting& setting, const std::string& label) {
  auto stage = std::make_shared<Stage>(setting.runtime, setting.adapter, setting.tally, label);
  stage->spare_core = setting.spare_core;
  return stage;
}

}  // namespace

ServerEpisode::ServerEpisode(const Setting& setting, const std::string& label, std::uint64_t seed)
    : setting_(setting),
      stage_(make_stage(setting, label)),
      dice_(seed),
      server_(stage_, !dice_.one_in(4) && has_time_for_an_srq(setting), Dice(~seed)),
      link_seed_(dice_.roll()) {}

void ServerEpisode::play() {
  setting_.pulse.beat("opening endpoints");
  for (unsigned count = 1 + dice_.below(4); count != 0; --count) add_link();
  for (unsigned steps = dice_.below(24); steps != 0; --steps) take_step();
  for (const Fault fault : setting_.plan.faults()) {
    setting_.pulse.beat("injecting a fault");
    inject(fault);
    if (dice_.one_in(4)) take_step();
  }
  struck_ = true;
  for (unsigned steps = dice_.below(24); steps != 0; --steps) take_step();
  tear_down();
  finish();
  stage_->tally.add(Count::server_episodes);
  stage_->tally.add_episode(stage_->faults_met());
}

void ServerEpisode::take_step() {
  setting_.pulse.beat("in a call that should not block");
  Peer* const peer = any_peer();
  if (peer == nullptr) return add_link();
  switch (dice_.below(20)) {
    case 0:
      return run_somewhere([this] { add_link(); });
    case 1:
      return run_somewhere([this, dice = Dice(dice_.roll())] { open_in_vain(server_, dice); });
    case 2:
      return run_somewhere([this, most = dice_.size_up_to(64)] { server_.shelf.drop(most); });
    case 3:
      if (const auto& faults = setting_.plan.faults(); struck_ && !faults.empty()) {
        inject(faults[dice_.below(faults.size())]);
      }
      return;
    case 4:
      return end(*peer);
    case 5:
      return miss_deadline(*peer);
    case 6:
    case 7:
      peer->timer->start(dice_.size_up_to(8));
      if (dice_.one_in(2)) return;
      std::this_thread::sleep_for(microseconds(dice_.size_up_to(256)));
      return peer->timer->cancel();
    case 8:
    case 9:
    case 10:
      return await_rest();
    case 11:
    case 12:
    case 13:
      return send_from_everywhere(*peer);
    default:
      return send(*peer);
  }
}

void ServerEpisode::add_link() {
  const unsigned index = links_begun_++;
  if (index >= most_links) return;
  Dice dice(link_seed_ + index);
  const auto reconnect = [this] {
    if (!server_.closing() && !stage_->killed) add_link();
  };
  auto made = std::make_unique<Link>(server_, index, reconnect, Dice(dice.roll()));
  Link& link = *made;
  {
    const std::lock_guard lock(mutex_);
    links_.push_back(std::move(made));
  }
  if (link.connected()) link.peers.back().sends.burst(dice.size_up_to(32));
}

void ServerEpisode::send(Peer& peer) {
  const unsigned count = dice_.size_up_to(std::min(longest_burst, setting_.options.longest_burst));
  if (!dice_.one_in(3)) return peer.sends.burst(count);
  for (unsigned left = count; left != 0 && peer.sends.post(Lane::driver); --left) {
  }
}

/// The helper goes on through the steps that follow.
void ServerEpisode::send_from_everywhere(Peer& peer) {
  const unsigned count = dice_.size_up_to(setting_.options.longest_burst / 32 + 64);
  const auto keep_posting = [this, &peer, count](Lane lane) {
    for (unsigned tries = count; tries != 0; --tries) {
      if (peer.sends.post(lane)) continue;
      server_.shelf.drop(1);
      std::this_thread::yield();
    }
  };
  helper_ = {};
  helper_ = std::jthread(keep_posting, Lane::helper);
  peer.sends.burst(4 * count);
  if (dice_.one_in(2)) keep_posting(Lane::driver);
}

void ServerEpisode::miss_deadline(Peer& peer) {
  const unsigned count = dice_.size_up_to(64);
  // Both at once would fill the receive, and end the stall.
  const bool by_receive = peer.partner->side.id % 4 < 2;
  if (peer.partner->reception != Reception::deaf) {
    peer.sends.burst(count, Twist::near_deadline);
  } else if (by_receive) {
    peer.partner->receives.miss_deadline(microseconds(dice_.size_up_to(longest_wait_us)));
  } else {
    peer.sends.burst(count, dice_.pick({Twist::stall_until_deadline, Twist::stall_until_linger}));
  }
}

void ServerEpisode::end(Peer& peer) {
  if (dice_.one_in(2)) send(peer);
  const unsigned way = dice_.below(16);
  // It can post no more receives then, so sends to it may never finish, even its own.
  const bool may_wait = way < 5 && peer.reception != Reception::operations;
  const microseconds linger =
      may_wait ? std::chrono::hours(1) : microseconds(dice_.size_up_to(longest_wait_us) - 1);
  run_somewhere([&side = peer.side, way, linger] {
    if (way < 8) return side.shutdown(linger);
    if (way < 15) return side.close();
    side.home->closed_early = true;
    side.home->queue.close();
  });
}

void ServerEpisode::await_rest() {
  if (server_.hung) {  // Long enough for deadlines to pass.
    return std::this_thread::sleep_for(microseconds(dice_.size_up_to(longest_wait_us)));
  }
  const auto at_rest = [this] {
    // An SRQ that has lost buffers may stay dry for good.
    if (server_.receives && server_.loses_entries() && !stage_->killed) return true;
    return std::ranges::all_of(
        links(), [](const Link* link) { return std::ranges::all_of(link->peers, &Peer::at_rest); });
  };
  if (stranded_ || await("waiting for endpoints", at_rest)) return;
  stranded_ = true;
  for (const Link* const link : links()) {
    for (const Peer& peer : link->peers) {
      if (peer.at_rest()) continue;
      if (link->health.must_close()) {
        peer.side.violation(Count::uncontained, "it stayed open after a close or a fault");
      } else {
        peer.side.violation(Count::lost, "its sends, its messages or its timer are stranded");
      }
    }
  }
}

void ServerEpisode::tear_down() {
  if (!dice_.one_in(4) || !setting_.may_hang_for_long) resume();
  // Otherwise the close races with the traffic and with the reports.
  if (!dice_.one_in(3)) {
    if (!await("waiting for on_error", [this] { return server_.owed().empty(); })) {
      stage_->violation(Count::uncontained, "on_error never heard of " + server_.owed());
    }
    await_rest();
  }
  if (Peer* const peer = any_peer(); peer != nullptr && dice_.one_in(2)) {
    send_from_everywhere(*peer);
  }
  // Messages are kept from here, since a close must not wait for them.
  setting_.pulse.beat("waiting for the server to close");
  if (dice_.one_in(4)) run_somewhere([this] { add_link(); });
  if (dice_.one_in(4)) {
    server_.destroy();
  } else {
    run_somewhere([this] { server_.close(); });
  }
  stage_->wait_until([this] { return server_.closed(); });
  helper_ = {};
  setting_.pulse.beat("waiting for cqrt to destroy the server's callbacks");
  stage_->wait_until([this] { return stage_->settled(); });
}

/// Lifts the faults that could still strike, and makes the last checks.
void ServerEpisode::finish() {
  resume();
  if (setting_.plan.needs_own_device()) {
    stage_->adapter.soft()->before_arming({});
    stage_->adapter.soft()->fail_call(0, 0);
  }
  if (const EventForwarder* const forwarder = stage_->adapter.forwarder()) {
    if (forwarder->has_held_an_event()) stage_->note(Fault::late_events);
  }
  server_.finish();
  for (Link* const link : links()) link->finish();

  setting_.pulse.beat("counting the SRQ's buffers");
  if (server_.receives && !server_.loses_entries()) {
    call_the_roll(server_, setting_.options.patience / 2);
  }
  server_.receives = {};
  if (!await("waiting for the PD to be free", [this] { return server_.free_pd(); })) {
    stage_->violation(Count::leaked_buffers, "an SRQ or a memory region was left on the PD");
  }
}

void ServerEpisode::run_somewhere(const Step& step) {
  const auto kept = [step, ticket = server_.ticket()] { step(); };
  const unsigned place = dice_.below(4);
  if (place == 0) {
    const Peer* const peer = any_peer();
    if (peer != nullptr && !peer->side.home->queue.post(kept)) return;
  } else if (place == 1) {
    const auto cores = stage_->runtime.cores();
    if (!cores[dice_.below(cores.size())].post(kept)) return;
  } else if (place == 2) {
    helper_ = {};
    helper_ = std::jthread(step);
    return;
  }
  step();
}

bool ServerEpisode::await(const char* activity, const std::function<bool()>& done) {
  std::uint64_t seen = UINT64_MAX;
  for (Time deadline; !done();) {
    const Time now = Time::clock::now();
    if (const std::uint64_t callbacks = server_.callbacks; callbacks != seen) {
      seen = callbacks;
      deadline = now + setting_.options.patience / 2;
      setting_.pulse.beat(activity);
    }
    if (now > deadline) return false;
    server_.shelf.drop();
    stage_->wait_for_change(now + time_between_looks);
  }
  return true;
}

std::vector<Link*> ServerEpisode::links() const {
  const std::lock_guard lock(mutex_);
  std::vector<Link*> all;
  all.reserve(links_.size());
  for (const auto& link : links_) all.push_back(link.get());
  return all;
}

Peer* ServerEpisode::any_peer() {
  std::vector<Link*> all = links();
  std::erase_if(all, [](const Link* link) { return !link->connected(); });
  Dice dice(dice_.roll());
  if (all.empty()) return nullptr;
  Link* link = all.at(dice.below(all.size()));
  if (!link->health.sound()) link = all.at(dice.below(all.size()));
  if (!link->health.sound()) link = all.back();
  return &link->peers.at(dice.below(link->peers.size()));
}

}  // namespace cqrt::soak

#include "cli/soak/server/peer.h"

#include <cqrt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <thread>
#include <utility>

namespace cqrt::soak {
namespace {

constexpr std::array lanes{Lane::callbacks, Lane::partner, Lane::driver, Lane::helper};

}  // namespace

Peer::Peer(Server& server, Health& health, std::recursive_mutex& mutex, Role own, Role other,
           Dice dice)
    : reception(own.reception),
      side(server, health, mutex, own.id),
      sends(side, other.reception != Reception::deaf, Dice(dice.roll())),
      receives(
          side, reception, other.id, [this] { partner->sends.post(Lane::partner); },
          Dice(dice.roll())),
      mutex_(mutex),
      dice_(dice) {
  side.closed = true;
}

void Peer::open(Peer& the_partner, std::function<void()> after_close) {
  partner = &the_partner;
  after_close_ = std::move(after_close);
  const auto ticket = side.server.ticket();
  EndpointOptions options{
      .name = std::to_string(side.id % 256),
      .sends = dice_.pick({1U, 2U, 5U, 16U, 40U}),
      .receives = dice_.pick({1U, 3U, 16U}),
      .create_qp = [this, ticket](ibv_qp_init_attr& attributes) { return create_qp(attributes); },
      .destroy_qp = [this, ticket](ibv_qp* qp) { destroy_qp(qp); },
      .on_closed = [this, ticket] { on_closed(); },
      .message_size = Server::message_size,
      .chain = !dice_.one_in(4)};
  if (reception == Reception::shared) options.shared_receives = side.server.receives;
  if (reception == Reception::shared || reception == Reception::own) {
    options.on_message = [this, ticket](const Endpoint& from, Message message) {
      receives.on_message(from, std::move(message));
    };
  }
  side.endpoint = side.server.open(std::move(options));
  side.closed = false;
  side.home = &side.server.home_of(side.endpoint);
  side.health.add_home(*side.home);
  timer.emplace(
      side, [this] { sends.post(Lane::callbacks); }, Dice(dice_.roll()));
  receives.start();
}

ibv_qp* Peer::create_qp(ibv_qp_init_attr& attributes) {
  attributes.cap.max_inline_data = CheckedSends::most_inline_bytes;
  attributes.cap.max_send_sge = CheckedSends::most_buffers;
  qp_ = testing::create_qp(side.server.pd(), &attributes);
  if (qp_ == nullptr) return nullptr;
  side.stage.note_qp_number(qp_->qp_num);
  // In a callback, the partner's sends could wait in a chain, and the driver's pass them.
  const bool can = reception == Reception::shared && partner->side.endpoint && !this_core();
  if (dice_.one_in(2) && can) connect_early();
  return qp_;
}

/// Has messages arrive through the SRQ before cqrt knows the QP's number.
void Peer::connect_early() {
  try {
    side.stage.adapter.connect(partner->side.endpoint.qp(), qp_);
  } catch (const Error&) {
    return;  // The link tries again, and judges that failure.
  }
  connected_early = true;
  for (unsigned count = dice_.size_up_to(8); count != 0; --count) partner->sends.post(Lane::driver);
  std::this_thread::yield();
}

bool Peer::with_qp(const std::function<void(ibv_qp*)>& use) {
  const std::lock_guard lock(mutex_);
  if (qp_ != nullptr) use(qp_);
  return qp_ != nullptr;
}

void Peer::destroy_qp(ibv_qp* qp) {
  std::unique_lock lock(mutex_);
  if (std::exchange(qp_, nullptr) != qp) {
    return side.violation(Count::other_violations, "told to destroy a QP twice, or the wrong one");
  }
  lock.unlock();  // The destroy waits for the ack of an event that the host holds.
  std::optional<Side::Scope> scope;
  if (side.endpoint) {  // Otherwise `open` is failing, on its caller's thread.
    scope.emplace(side, /*own=*/true);
    if (side.endpoint.qp() != nullptr) {
      side.violation(Count::unsafe_releases, "qp() gave a QP that was being destroyed");
    }
  }
  testing::destroy_qp(qp);
}

void Peer::on_closed() {
  const Side::Scope scope(side, /*own=*/true);
  side.health.explain("it closed");
  if (with_qp([](ibv_qp*) {})) {
    side.violation(Count::unsafe_releases, "on_closed ran while its QP existed");
  }
  partner->side.hang_up();  // As rdma_cm's disconnect would have it do.
  after_close_();           // First, so that whoever sees this one closed also sees its successor.
  side.closed = true;
  side.stage.tally.add(Count::shared_endpoints);
  side.stage.notify();
}

bool Peer::at_rest() const {
  if (side.closed || side.health.must_close()) return side.closed;
  return sends.idle() && timer->idle() && std::ranges::all_of(lanes, [this](Lane lane) {
           return partner->receives.arrived(lane) >= sends.messages_sent(lane);
         });
}

void Peer::account_for_messages(Lane lane) const {
  const std::uint32_t sent = sends.messages_sent(lane);
  const std::uint32_t arrived = partner->receives.arrived(lane);
  if (arrived < sent && !side.stage.killed && !partner->side.home->shrunk) {
    side.violation(Count::lost, "sends succeeded, and their messages never came", sent - arrived);
  }
  if (arrived > sends.messages_accepted(lane)) {
    side.violation(Count::wrong_statuses, "a message came though its post was refused");
  } else if (arrived > sent && side.knows_every_effect()) {
    side.violation(Count::wrong_statuses, "a message came though its send failed");
  }
}

void Peer::finish() {
  timer.reset();
  sends.finish();
  receives.finish();
  if (qp_ != nullptr) side.violation(Count::other_violations, "its QP was never destroyed");
  if (!side.endpoint) return;
  if (!side.closed) side.violation(Count::lost, "on_closed never ran");
  if (partner->side.endpoint) {
    for (const Lane lane : lanes) account_for_messages(lane);
  }
  const EndpointStats stats = side.endpoint.stats();
  side.stage.tally.add(Count::posts_chained, stats.sends - std::min(stats.sends, stats.post_calls));
  side.stage.tally.add(Count::waits_for_room, stats.waits);
  if (stats.messages_held != 0) side.violation(Count::leaked_buffers, "it counts held messages");
  if (stats.outstanding + stats.waiting != 0) {
    side.violation(Count::other_violations, "it counts sends after its close");
  }
}

}  // namespace cqrt::soak

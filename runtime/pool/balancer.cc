#include "runtime/pool/balancer.h"

#include <algorithm>
#include <utility>

#include "runtime/pool/runner.h"

namespace cqrt::detail {
namespace {

/// A runner whose threads work for this share of the time cannot keep up.
constexpr double overloaded = 0.9;
/// A runner with this much of a thread to spare is idle enough to borrow.
constexpr double idle = 0.6;
/// An overloaded borrower whose guests get less than this share of its time is busy with its own
/// queues. It is below `idle`, so that guests which are sent home are not borrowed again.
constexpr double crowded_out = 0.45;
/// A queue moves only if it is at most this part of the imbalance. One that has a thread to itself
/// gains nothing by moving.
constexpr double largest_part = 0.75;
constexpr Duration longest_between_reviews = std::chrono::milliseconds(10);

}  // namespace

void Balancer::note_turn(MovableGate& gate, Time began, Time now) {
  if (gate.away() && gate.just_arrived()) {
    // The time before it came says nothing of how guests fare here.
    reviewed_at_ = now;
    guests_worked_ = {};
    next_review_ = {};
  } else if (gate.away()) {
    guests_worked_ += now - began;
  }

  Duration span{};
  const std::optional<double> share = gate.measure(began, now, span);
  if (!share) return;
  if (now >= next_review_) {
    review(gate.home(), now);
    // A round, so that the decision meets every queue once. One long turn must not make it last.
    next_review_ = now + std::min(span, longest_between_reviews);
  }

  if (gate.pinned()) return;
  if (sending_guests_home_ && gate.away()) return gate.plan_move(gate.home());
  if (borrower_ == nullptr || *share > largest_part * std::min(imbalance_, 1.0)) return;
  imbalance_ -= 2 * *share;
  gate.plan_move(borrower_->runner == gate.home().runner ? gate.home() : *borrower_);
}

void Balancer::review(const Site& home, Time now) {
  const double guests =
      share_of(std::exchange(guests_worked_, {}), now - std::exchange(reviewed_at_, now));
  borrower_ = nullptr;
  sending_guests_home_ = false;
  if (runner_.working_threads(now) < overloaded * runner_.threads()) return;

  sending_guests_home_ = guests > 0 && guests < crowded_out * runner_.threads();
  if (sending_guests_home_ || offer_to(home, now)) return;
  for (const Site* const neighbour : home.neighbours) {
    if (offer_to(*neighbour, now)) return;
  }
}

bool Balancer::offer_to(const Site& site, Time now) {
  Runner& other = *site.runner;
  if (&other == &runner_) return false;
  const double spare = other.threads() - other.working_threads(now);
  if (spare < idle || !other.claim(now)) return false;
  borrower_ = &site;
  imbalance_ = std::min<double>(spare, runner_.threads());
  return true;
}

}  // namespace cqrt::detail

#include "cli/soak/checked_queue.h"

#include <cqrt/core.h>

#include <array>
#include <cerrno>
#include <stdexcept>
#include <utility>

#include "cli/soak/fork_join.h"
#include "cli/soak/toil.h"

namespace cqrt::soak {
namespace {

std::uint64_t digest_of(std::span<const ibv_wc> entries) {
  std::uint64_t digest = 0;
  for (const ibv_wc& entry : entries) digest = digest * 31 + entry.wr_id;
  return digest;
}

}  // namespace

/// Checks that a callback may run here and now.
class CheckedQueue::Scope {
 public:
  Scope(CheckedQueue& queue, bool alone) : queue_(queue), alone_(alone) {
    if (!queue.overlaps_->enter(queue.index_, alone)) {
      queue.violation(Count::overlapped, "two callbacks ran at once");
    }
    if (queue.closed_) queue.violation(Count::after_close, "a callback ran after on_closed");
    queue.check_place();
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { queue_.overlaps_->leave(queue_.index_, alone_); }

 private:
  CheckedQueue& queue_;
  const bool alone_;
};

CheckedQueue::CheckedQueue(const std::shared_ptr<Stage>& stage, unsigned index, unsigned depth,
                           const CheckedQueue* partner, Dice dice, Consumer consumer)
    : errors(*stage),
      stage_(*stage),
      shared_stage_(stage),
      index_(index),
      consumer_(std::move(consumer)),
      overlaps_(partner ? partner->overlaps_ : std::make_shared<OverlapDetector>()),
      dispatch_(partner ? partner->dispatch_
                        : dice.pick({Dispatch::pool, Dispatch::core, Dispatch::parallel})),
      territory_(partner ? partner->territory_
                         : std::make_shared<Territory>(stage->runtime.cores(),
                                                       stage->choose_core(Dice(dice.roll())))),
      founder_(partner == nullptr),
      waiter_count_(!parallel() && dice.one_in(3) ? dice.pick({1, 1, 1, 2, 2, 4}) : 0),
      keeps_(dice.one_in(4)),
      dawdles_(dice.one_in(8)),
      movable_(!dice.one_in(3)),
      direct_(!has_handler() && dice.one_in(2)),
      forks_(dice.one_in(8)),
      toil_(dice.pick({0, 0, 10, 50})),
      description_(describe()) {
  QueueOptions options{
      .name = description_,
      .depth = depth,
      .dispatch = dispatch_,
      .on_error = [this, stage](const Error& error) { on_error(error); },
      .on_closed = [this, stage](std::error_code error) { on_closed(error); },
      .movable = movable_,
      .direct = direct_,
  };
  if (dice.one_in(3)) options.budget = dice.size_up_to(256);
  if (has_handler()) options.on_completions = [this, stage](Batch batch) { on_completions(batch); };
  if (partner != nullptr) {
    options.with = partner->ref_;
  } else {
    options.core = territory_->home();
  }
  if (founder_) pin_unless_movable();
  owner_ = stage_.runtime.create_queue(stage_.adapter.device(), std::move(options));
  ref_ = owner_;
  stage_.expect();
  if (!movable_ && !founder_) post([] {});  // From this callback on, its partners must stay home.
  while (waiters_.size() < waiter_count_) {
    waiters_.emplace_back(&CheckedQueue::wait_until_closed, this, Dice(dice.roll()));
  }
}

std::string CheckedQueue::describe() const {
  const std::array<std::string, 3> dispatches{"pool", "core", "parallel"};
  return "queue " + std::to_string(index_) + " (core " + std::to_string(territory_->home()) +
         ", dispatch " + dispatches.at(static_cast<std::size_t>(dispatch_)) + ", " +
         std::to_string(waiter_count_) + " waiters" + (direct_ ? ", direct" : "") +
         (movable_ ? ", movable" : "") + (founder_ ? "" : ", with another") + ")";
}

bool CheckedQueue::pooled() const {
  return dispatch_ != Dispatch::core &&
         !stage_.runtime.cores()[territory_->home()].workers().empty();
}

bool CheckedQueue::can_move() const {
  return movable_ && has_handler() && !parallel() && territory_->has_borrower(pooled());
}

void CheckedQueue::pin_unless_movable() {
  if (!movable_ && !pins_.exchange(true, std::memory_order_relaxed)) territory_->pin();
}

void CheckedQueue::check_place() {
  pin_unless_movable();
  const std::optional<unsigned> core = this_core();
  if (core == territory_->home()) return;
  ran_away_.store(true, std::memory_order_relaxed);
  stage_.tally.add(Count::callbacks_away);
  if (const char* const wrong = territory_->trespass(core, movable_)) {
    violation(Count::misplaced, wrong);
  }
}

void CheckedQueue::violation(Count count, const std::string& message) const {
  stage_.violation(count, description_ + ": " + message);
}

void CheckedQueue::on_completions(Batch batch) {
  const Scope scope(*this, /*alone=*/!parallel());
  const std::span<const ibv_wc> entries(batch.begin(), batch.end());
  if (entries.empty()) return violation(Count::other_violations, "the handler got an empty batch");
  Dice dice(entries.front().wr_id);
  run_planted();
  work(dice);
  if (keeps_ && dice.one_in(2)) {
    const std::lock_guard lock(mutex_);
    kept_.push_back({batch.keep(), digest_of(entries)});
    if (kept_.size() == 1) stage_.notify();
  }
  if (keeps_ && dice.one_in(64)) drop_leases();
  consumer_(*this, entries, stage_.clock);
  if (throw_next_ && throw_next_.exchange(false)) {
    ++errors.unreported_throws;
    stage_.note(Fault::throwing_handler);
    stage_.tally.add_recall(Recall::fault, whereabouts());
    throw std::runtime_error("a fault that the soak injected");
  }
}

void CheckedQueue::work(Dice& dice) {
  // Whatever wrongly runs beside this call gets the time to show itself.
  if (dawdles_ && dice.one_in(32)) std::this_thread::sleep_for(std::chrono::microseconds(20));
  if (stage_.heated) compute_for(toil_);
  if (!forks_ || !dice.one_in(32)) return;
  stage_.tally.add(Count::parallel_calls);
  if (const char* const wrong = fork_and_join(dice.size_up_to(64), pooled())) {
    violation(Count::other_violations, wrong);
  }
}

void CheckedQueue::wait_until_closed(Dice dice) {
  std::vector<ibv_wc> out(dice.size_up_to(256));
  // Mostly for ever, since a timeout would hide a lost wake-up.
  const auto timeout = dice.one_in(4) ? std::chrono::microseconds(dice.pick({0, 20, 200, 200}))
                                      : std::chrono::nanoseconds::max();
  while (true) {
    const std::uint64_t time = stage_.clock;
    const auto [count, error] = ref_.wait(out, timeout);
    if (count != 0) {
      consumer_(*this, std::span(out).first(count), time);
      run_planted();
    } else if (error.value() == ECANCELED && history.closing) {
      return;
    } else if (error.value() != ETIMEDOUT || timeout == std::chrono::nanoseconds::max()) {
      if (!stage_.unsound() && !(error.value() == EOVERFLOW && errors.may_overrun)) {
        return violation(Count::uncontained, "wait failed: " + error.message());
      }
      std::this_thread::sleep_for(std::chrono::microseconds(200));  // The error lasts.
    } else if (timeout < std::chrono::microseconds(200)) {
      // Meanwhile a direct wait object's token may lie unused.
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
}

void CheckedQueue::on_error(const Error& error) {
  const Scope scope(*this, /*alone=*/true);
  if (!errors.hear(error.code().value())) {
    violation(Count::uncontained,
              std::string("told twice of a fault, or of another's: ") + error.what());
  }
  stage_.notify();
}

void CheckedQueue::on_closed(std::error_code error) {
  {
    const Scope scope(*this, /*alone=*/true);
    closed_ = true;
    if (!movable_) territory_->unpin();
  }
  if (!history.closing) violation(Count::other_violations, "it closed unasked");
  const bool in_use =
      history.closed_in_use || (history.discarding && history.retired_from_host_core);
  if (!stage_.accept_close(error, in_use)) {
    violation(Count::other_violations, "on_closed got: " + error.message());
  }
  stage_.tally.add(Count::queues_closed);
  stage_.fulfil();
}

void CheckedQueue::run_alone(const Action& action) {
  const Scope scope(*this, /*alone=*/true);
  action();
}

bool CheckedQueue::post(const Action& action) { return submit(&QueueRef::post, action); }

bool CheckedQueue::fence(const Action& action) {
  const Whereabouts met = whereabouts();
  const bool accepted = submit(&QueueRef::fence, action);
  if (accepted) stage_.tally.add_recall(Recall::fence, met);
  return accepted;
}

bool CheckedQueue::submit(std::error_code (QueueRef::*call)(Action) const, const Action& action) {
  stage_.expect();
  const std::error_code error = (ref_.*call)([this, stage = shared_stage_.lock(), action] {
    run_alone(action);
    stage->fulfil();
  });
  if (!error) return true;
  if (!history.closing) violation(Count::other_violations, "refused a callback while open");
  stage_.fulfil();
  return false;
}

void CheckedQueue::plant(Action action) {
  stage_.expect();
  const std::lock_guard lock(mutex_);
  planted_.push_back(std::move(action));
  has_planted_ = true;
}

void CheckedQueue::run_planted() {
  if (!has_planted_) return;
  std::vector<Action> actions;
  {
    const std::lock_guard lock(mutex_);
    actions.swap(planted_);
    has_planted_ = false;
  }
  for (const Action& action : actions) {
    action();
    stage_.fulfil();
  }
  stage_.notify();
}

void CheckedQueue::drop_leases() {
  if (!keeps_) return;
  std::vector<Kept> kept;
  {
    const std::lock_guard lock(mutex_);
    kept.swap(kept_);
  }
  for (Dice dice(kept.size()); !kept.empty(); kept.pop_back()) {
    std::swap(kept[dice.below(kept.size())], kept.back());
    const Lease& lease = kept.back().lease;
    if (digest_of({lease.begin(), lease.end()}) != kept.back().digest) {
      violation(Count::other_violations, "the entries of a lease changed");
    }
  }
}

void CheckedQueue::resize(unsigned depth) {
  const std::error_code error = ref_.resize(depth);
  const bool may_refuse = history.closing || errors.may_overrun || stage_.unsound() ||
                          stage_.adapter.soft() == nullptr || !stage_.adapter.allowances().resizes;
  if (error && !may_refuse) violation(Count::other_violations, "resize: " + error.message());
}

void CheckedQueue::note_close(Recall recall) {
  if (!history.closing) stage_.tally.add_recall(recall, whereabouts());
  if (history.unguarded_qps != 0) history.closed_in_use = true;
  history.closing = true;
  stage_.notify();
}

void CheckedQueue::close() {
  note_close(Recall::close);
  ref_.close();
}

void CheckedQueue::destroy() {
  history.discarding = true;
  note_close(Recall::destruction);
  std::unique_lock lock(mutex_);
  Queue owner = std::move(owner_);
  lock.unlock();
  const bool must_wait =
      owner && !this_core() && !stage_.runtime.cores()[territory_->home()].host_driven();
  owner = {};
  if (must_wait && !closed_) {
    violation(Count::after_close, "its destructor returned before on_closed");
  }
}

void CheckedQueue::finish() {
  for (std::thread& waiter : waiters_) waiter.join();
  drop_leases();
  if (errors.unreported_throws != 0) violation(Count::uncontained, "a throw was never reported");
  if (ref_.cq() != nullptr || !ref_.post([] {})) {
    violation(Count::after_close, "it still works after on_closed");
  }
  const QueueStats stats = ref_.stats();
  stage_.tally.add(Count::loans, stats.loans);
  if (founder_) stage_.tally.add(Count::moves, stats.moves);  // Partners share the count.
  if (ran_away_ && stats.moves == 0) violation(Count::other_violations, "a move was not counted");
  owner_ = {};
}

}  // namespace cqrt::soak

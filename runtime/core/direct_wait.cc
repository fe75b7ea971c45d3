#include "runtime/core/direct_wait.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <utility>

#include "runtime/core/intake.h"

// NOLINTBEGIN(bugprone-unchecked-optional-access): the token is here unless the core has it.

namespace cqrt::detail {

void DirectWait::lend(PollToken token, bool armed) {
  token_.emplace(std::move(token));
  armed_ = armed;
  place_ = Place::shelf;
}

std::optional<DirectWait::Returned> DirectWait::recall() {
  for (Place seen = place_; seen != Place::recalled;) {
    const bool in_use = seen == Place::waiter;
    if (!place_.compare_exchange_weak(seen, in_use ? Place::recalled : Place::core)) continue;
    if (!in_use) {
      if (bell_ && bell_->rung()) bell_.reset();  // Its fd is of no more use.
      return Returned{std::move(*token_), std::exchange(failed_poll_, 0)};
    }
    // A waiter that takes a bell after this looks at `place_` before it sleeps.
    const std::lock_guard lock(bell_mutex_);
    if (bell_) bell_->ring();
    break;
  }
  return std::nullopt;
}

bool DirectWait::take_token() noexcept {
  Place seen = Place::shelf;
  return place_.compare_exchange_strong(seen, Place::waiter);
}

void DirectWait::put_token_back() noexcept {
  Place seen = Place::waiter;
  if (!failed_ && failed_poll_ == 0 && place_.compare_exchange_strong(seen, Place::shelf)) return;
  place_ = Place::returned;
  queue_.notify_core();
}

std::size_t DirectWait::poll(std::span<ibv_wc> out, Time deadline) noexcept {
  out = out.first(std::min<std::size_t>(out.size(), INT_MAX));
  while (place_ == Place::waiter && !queue_.consumer.discarding()) {
    const int result = queue_.cq.poll(*token_, out);
    if (result < 0) {
      failed_poll_ = result;
      break;
    }
    if (result > 0) {
      if (const std::size_t count = admit(out.first(result)); count != 0) return count;
    } else if (deadline != Time::max() && Clock::now() >= deadline) {
      break;
    } else if (armed_) {
      failed_ = !sleep(deadline);
    } else {
      // Another poll follows: a completion that landed since the last raises no event.
      armed_ = queue_.cq.arm(*token_) == 0;
      failed_ = !armed_;
    }
    if (failed_) break;  // The core makes the same calls, and knows what a failure means.
  }
  return 0;
}

std::size_t DirectWait::admit(std::span<ibv_wc> entries) {
  const std::size_t count =
      needs_sifting(queue_, entries) ? sift(queue_, home_, entries) : entries.size();
  probe::poll(queue_.id(), queue_.name().c_str(), nullptr);
  queue_.counters.completions.add(count);
  home_.direct_completions.fetch_add(count, std::memory_order_relaxed);
  if (count != 0 && batches_++ % batches_per_sample == 0) home_.histograms.size.record(count);
  return count;
}

/// Until an event, a recall, a signal or the deadline. False if a call has failed.
bool DirectWait::sleep(Time deadline) {
  if ((!bell_ || bell_->rung()) && !renew_bell()) return false;
  if (place_ != Place::waiter) return true;

  ibv_comp_channel* const channel = queue_.cq.handle()->channel;
  std::array<pollfd, 2> fds = {{{channel->fd, POLLIN, 0}, {bell_->fd(), POLLIN, 0}}};
  timespec left{};
  const bool limited = deadline != Time::max();
  if (limited) left = to_timespec(Time(std::max(deadline - Clock::now(), Duration::zero())));
  if (ppoll(fds.data(), fds.size(), limited ? &left : nullptr, nullptr) < 0) return errno == EINTR;
  if (fds[0].revents == 0) return true;

  ibv_cq* cq = nullptr;
  if (const int error = queue_.cq.device().verbs().get_cq_event(channel, cq); error != 0) {
    return (error == EAGAIN || error == EINTR) && fds[0].revents == POLLIN;
  }
  queue_.cq.count_event();
  armed_ = false;
  return true;
}

bool DirectWait::renew_bell() {
  try {
    std::shared_ptr<Bell> bell = home_.bells.take();
    const std::lock_guard lock(bell_mutex_);
    bell_.swap(bell);
    return true;
  } catch (const std::exception&) {
    return false;  // Out of fds or memory. The core's way of waking a waiter needs neither.
  }
}

}  // namespace cqrt::detail

// NOLINTEND(bugprone-unchecked-optional-access)

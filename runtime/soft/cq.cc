#include "runtime/soft/cq.h"

#include <algorithm>
#include <cerrno>
#include <utility>

namespace cqrt::soft {

Cq::Cq(int depth, std::uint32_t rings)
    : CqHandle{},
      rings_(rings),
      ring_(new ibv_wc[std::size_t{rings} * depth]),
      depth_(rings * depth) {
  cqe = depth;
  link_.cq = this;
}

void Cq::add(std::span<const ibv_wc> entries, bool urgent, Followup& followup) {
  const std::lock_guard lock(write_lock_);
  std::size_t count = entries.size();
  if (written_ + count - known_polled_ > depth_) {
    known_polled_ = polled_.load(std::memory_order_acquire);  // Pairs with the release in take().
    count = std::min<std::size_t>(count, depth_ - (written_ - known_polled_));
  }

  if (!stamps_.empty()) [[unlikely]] {
    stamp(count);
  }
  const std::size_t before_end = depth_ - write_index_;
  if (count >= before_end) {
    std::copy_n(entries.data(), before_end, &ring_[write_index_]);
    write_index_ = count - before_end;
    std::copy_n(entries.data() + before_end, write_index_, ring_.get());
  } else if (count == 1) {
    ring_[write_index_++] = entries.front();
  } else {
    std::copy_n(entries.data(), count, &ring_[write_index_]);
    write_index_ += count;
  }
  added_ = written_ += count;

  const Armed armed = armed_;
  if (armed != Armed::no && count > 0 && (urgent || armed == Armed::all)) fire(followup);
  if (count < entries.size()) report_overrun();
}

int Cq::take(std::uint32_t wanted, ibv_wc* entries) {
  const std::lock_guard lock(read_lock_);
  const std::uint64_t polled = polled_.load(std::memory_order_relaxed);
  const std::uint32_t count = std::min<std::uint64_t>(wanted, added_ - polled);
  copy_oldest(count, entries);
  polled_.store(polled + count, std::memory_order_release);  // Pairs with the acquire in add().
  return static_cast<int>(count);
}

inline void Cq::copy_oldest(std::uint32_t count, ibv_wc* entries) {
  const std::uint32_t before_end = depth_ - read_index_;
  if (count >= before_end) {
    std::copy_n(&ring_[read_index_], before_end, entries);
    read_index_ = count - before_end;
    std::copy_n(ring_.get(), read_index_, entries + before_end);
  } else if (count == 1) {
    *entries = ring_[read_index_++];
  } else {
    std::copy_n(&ring_[read_index_], count, entries);
    read_index_ += count;
  }
}

int Cq::poll_by_profile(int wanted, ibv_wc* entries) {
  if (wanted <= 0) return 0;
  const std::lock_guard lock(pending_flushes.mutex);
  int count = 0;
  while (count < wanted && poll(1, entries + count) == 1) {
    if (entries[count].qp_num != orphan) {
      ++count;
      continue;
    }
    ++discarded_;
    if (owner->profile.orphans == Orphans::fail_poll) return count > 0 ? count : -EINVAL;
  }
  const int made_up = pending_flushes.take({entries + count, entries + wanted});
  if (made_up > 0) made_up_ += made_up;
  return count + made_up;
}

void Cq::disown(std::uint32_t qp_number) {
  const Orphans fate = owner->profile.orphans;
  if (fate == Orphans::delivered) return;
  const std::lock_guard polls(pending_flushes.mutex);
  pending_flushes.drop(qp_number);
  const std::lock_guard writers(write_lock_);
  const std::lock_guard readers(read_lock_);
  if (fate == Orphans::removed) return remove_entries(qp_number);
  for (std::uint64_t place = 0, held = written_ - polled_; place < held; ++place) {
    ibv_wc& entry = ring_[(read_index_ + place) % depth_];
    if (entry.qp_num == qp_number) entry.qp_num = orphan;
  }
}

/// Needs both locks. The others move towards the newest, since `added_` must never go back.
void Cq::remove_entries(std::uint32_t qp_number) {
  std::uint64_t removed = 0;
  for (std::uint64_t place = written_ - polled_; place-- > 0;) {
    const std::size_t from = (read_index_ + place) % depth_;
    if (ring_[from].qp_num == qp_number) {
      ++removed;
    } else if (removed != 0) {
      const std::size_t to = (from + removed) % depth_;
      ring_[to] = ring_[from];
      if (!stamps_.empty()) stamps_[to] = stamps_[from];
    }
  }
  read_index_ = (read_index_ + removed) % depth_;
  polled_ += removed;
  discarded_ += removed;
}

void Cq::notify(Followup& followup) {
  const std::lock_guard lock(write_lock_);
  if (overran_) return;  // Or silence() has run.
  armed_ = Armed::all;
  fire(followup);
}

void Cq::arm(bool solicited_only) {
  arms_.fetch_add(1, std::memory_order_relaxed);
  if (solicited_only) {
    Armed unarmed = Armed::no;  // A CQ that is armed for everything stays so.
    armed_.compare_exchange_strong(unarmed, Armed::solicited);
    return;
  }
  armed_ = Armed::all;
  if (owner->options.event_on_arming_non_empty && added_ != polled_) {
    Followup followup(*owner);
    fire(followup);
  }
}

void Cq::fire(Followup& followup) {
  if (armed_.exchange(Armed::no) == Armed::no || channel == nullptr) return;
  Channel::of(channel).raise(link_);
  followup.wake(Channel::of(channel));
}

void Cq::report_overrun() {
  if (std::exchange(overran_, true)) return;
  owner->raise({.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR});
}

void Cq::ack(unsigned count) {
  ack_calls_.fetch_add(1, std::memory_order_relaxed);
  ibv_ack_cq_events(this, count);
}

int Cq::resize(int depth) {
  const std::uint32_t slots = rings_ * depth;
  Ring ring(new ibv_wc[slots]);
  const std::lock_guard writers(write_lock_);
  const std::lock_guard readers(read_lock_);
  known_polled_ = polled_;
  const std::uint32_t held = written_ - known_polled_;
  if (std::cmp_greater(held, depth)) return EINVAL;
  if (!stamps_.empty()) {
    stamps_.reserve(slots);  // First, since only this can fail.
    std::rotate(stamps_.begin(), stamps_.begin() + read_index_, stamps_.end());
    stamps_.resize(slots);
  }
  copy_oldest(held, ring.get());
  ring_.swap(ring);
  cqe = depth;
  depth_ = slots;
  read_index_ = 0;
  write_index_ = held % depth_;
  return 0;
}

std::uint32_t Cq::silence() {
  {
    const std::lock_guard lock(write_lock_);
    armed_ = Armed::no;
    overran_ = true;
  }
  if (channel != nullptr) Channel::of(channel).withdraw(link_);
  return link_.read;
}

void Cq::add_counts(testing::SoftCounts& total) {
  pthread_mutex_lock(&mutex);
  total.acked_events += comp_events_completed;
  pthread_mutex_unlock(&mutex);
  total.ack_calls += ack_calls_;
  total.events += link_.read;
  total.arms += arms_;
  const std::uint64_t discarded = discarded_;  // First, so that `polled_` includes them all.
  total.completions += polled_ - discarded + made_up_;
}

}  // namespace cqrt::soft

// A CQ's extended poll, and the rules that mlx5 has for other calls while one is open.

#include <algorithm>
#include <cerrno>
#include <chrono>

#include "runtime/soft/cq.h"

namespace cqrt::soft {

std::uint64_t clock_ticks() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Cq::extend(const ibv_cq_init_attr_ex& attributes) {
  const std::uint64_t fields = attributes.wc_flags;
  extended_ = true;
  single_threaded_ = (attributes.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 &&
                     (attributes.flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0;
  if ((fields & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) != 0) stamps_.resize(depth_);

  ibv_cq_ex& calls = *as_extended();
  calls.start_poll = [](ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
    return attributes->comp_mask != 0 ? EINVAL : of(cq).start_poll();
  };
  calls.next_poll = [](ibv_cq_ex* cq) { return of(cq).next_poll(); };
  calls.end_poll = [](ibv_cq_ex* cq) { of(cq).end_poll(); };
  calls.read_opcode = [](ibv_cq_ex* cq) { return of(cq).current_->opcode; };
  calls.read_vendor_err = [](ibv_cq_ex* cq) { return of(cq).current_->vendor_err; };
  calls.read_wc_flags = [](ibv_cq_ex* cq) { return of(cq).current_->wc_flags; };
  // As on an adapter, a field that was not asked for has no reader.
  const auto offer = [fields](auto& reader, std::uint64_t field, auto read) {
    if ((fields & field) != 0) reader = read;
  };
  offer(calls.read_byte_len, IBV_WC_EX_WITH_BYTE_LEN,
        [](ibv_cq_ex* cq) { return of(cq).current_->byte_len; });
  offer(calls.read_imm_data, IBV_WC_EX_WITH_IMM,
        [](ibv_cq_ex* cq) { return of(cq).current_->imm_data; });
  offer(calls.read_qp_num, IBV_WC_EX_WITH_QP_NUM,
        [](ibv_cq_ex* cq) { return of(cq).current_->qp_num; });
  offer(calls.read_src_qp, IBV_WC_EX_WITH_SRC_QP,
        [](ibv_cq_ex* cq) { return of(cq).current_->src_qp; });
  offer(calls.read_slid, IBV_WC_EX_WITH_SLID,
        [](ibv_cq_ex* cq) { return std::uint32_t{of(cq).current_->slid}; });
  offer(calls.read_sl, IBV_WC_EX_WITH_SL, [](ibv_cq_ex* cq) { return of(cq).current_->sl; });
  offer(calls.read_dlid_path_bits, IBV_WC_EX_WITH_DLID_PATH_BITS,
        [](ibv_cq_ex* cq) { return of(cq).current_->dlid_path_bits; });
  offer(calls.read_completion_ts, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, [](ibv_cq_ex* cq) {
    const Cq& self = of(cq);
    return self.stamps_[self.current_ - self.ring_.get()];
  });
}

void Cq::stamp(std::size_t count) {
  const std::uint64_t now = clock_ticks();
  for (std::size_t index = 0; index < count; ++index) {
    stamps_[(write_index_ + index) % depth_] = now;
  }
}

int Cq::start_poll() {
  if (const int error = owner->faults.check(Call::poll_cq)) return error;
  if (lock_.held_by_caller()) [[unlikely]] {
    return harm();
  }
  if (added_ == polled_.load(std::memory_order_relaxed)) return ENOENT;  // As in poll().
  if (owner->profile.extended_poll_harms) ++owner->harmful_calls;
  lock_.lock();
  polling_.store(true, std::memory_order_relaxed);
  run_end_ = current_ = &ring_[read_index_];
  run_taken_ = polled_.load(std::memory_order_relaxed);
  const int result = begin_run() ? show_current() : ENOENT;
  if (result != 0) end_poll();
  return result;
}

/// A run is the entries from `run_end_` on that lie side by side, so that a step is an increment.
bool Cq::begin_run() {
  const std::uint64_t waiting = added_ - run_taken_;
  if (waiting == 0) return false;
  const ibv_wc* const ring_end = ring_.get() + depth_;
  current_ = run_end_ == ring_end ? ring_.get() : run_end_;
  const auto length = std::min<std::uint64_t>(waiting, ring_end - current_);
  run_end_ = current_ + length;
  run_taken_ += length;
  return true;
}

inline int Cq::show_current() {
  if (current_->qp_num == orphan) [[unlikely]] {
    ++discarded_;
    return EINVAL;  // No provider that has an extended poll here passes over them in silence.
  }
  as_extended()->wr_id = current_->wr_id;
  as_extended()->status = current_->status;
  return 0;
}

inline int Cq::next_poll() {
  if (current_ + 1 != run_end_) [[likely]] {
    ++current_;
  } else if (!begin_run()) {
    return ENOENT;
  }
  return show_current();
}

/// Only now do the slots become free.
void Cq::end_poll() {
  const std::uint64_t unread = run_end_ == current_ ? 0 : run_end_ - current_ - 1;
  read_index_ = run_end_ - unread - ring_.get();
  if (read_index_ == depth_) read_index_ = 0;
  // Release: pairs with the acquire in add().
  polled_.store(run_taken_ - unread, std::memory_order_release);
  polling_.store(false, std::memory_order_relaxed);
  lock_.unlock();
}

int Cq::poll_extended(int wanted, ibv_wc* entries) {
  if (lock_.held_by_caller()) return -harm();
  const std::lock_guard lock(lock_);
  return poll_by_profile(wanted, entries);
}

int Cq::harm() {
  ++owner->harmful_calls;
  return EDEADLK;
}

void Cq::note_full_work_queue() {
  if (extended_ && !single_threaded_ && lock_.held_by_caller()) harm();
}

Cq::Exclusion::Exclusion(Cq& cq, std::optional<std::uint32_t> qp_number) {
  if (!cq.extended_) return;
  if (cq.lock_.held_by_caller()) {
    error_ = cq.harm();
    return;
  }
  // Relaxed: it only tells of a race, which a test makes last.
  if (cq.single_threaded_ && cq.polling_.load(std::memory_order_relaxed) &&
      (!qp_number || cq.holds_entry_of(*qp_number))) {
    cq.harm();
  }
  held_ = std::unique_lock(cq.lock_);
}

bool Cq::holds_entry_of(std::uint32_t qp_number) {
  // The reader's index may move, so this counts back from the writer's.
  const std::lock_guard lock(write_lock_);
  for (std::uint64_t back = written_ - polled_; back > 0; --back) {
    if (ring_[(write_index_ + depth_ - back) % depth_].qp_num == qp_number) return true;
  }
  return false;
}

}  // namespace cqrt::soft

#include "runtime/connection/work_queue.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "runtime/device/status.h"
#include "runtime/device/verbs.h"

namespace cqrt::detail {
namespace {

/// An unsignalled send is known to be done only when a later one is, whose deadline then stands for
/// its own. So the two deadlines may differ by this much at most.
constexpr Duration deadline_slack = std::chrono::milliseconds(1);

/// The queue's callbacks could keep another thread posting for them for ever.
constexpr unsigned rounds_for_others = 4;

// Relaxed: whoever passed the operation on has ordered it.
Time deadline_of(const Posting& posting) {
  return posting.deadline.load(std::memory_order_relaxed);
}

}  // namespace

template <typename Request>
auto WorkQueue<Request>::post_now(Posting& posting, Poster poster) noexcept -> Outcome {
  const Baton::Answer answer = baton_.take_or_leave(&posting);
  if (answer == Baton::Answer::shut) return Outcome::shut;
  if (answer == Baton::Answer::left_with_holder) return Outcome::done;
  waiting_.push(posting);
  accepted_.add();
  return serve(poster);
}

template <typename Request>
auto WorkQueue<Request>::flush_news() noexcept -> Outcome {
  room_is_news_ = false;
  if (chain_length_ == 0 && !baton_.publish()) return Outcome::done;
  for (Baton::Answer answer = baton_.take_or_leave(nullptr); answer != Baton::Answer::taken;) {
    if (answer == Baton::Answer::shut) return Outcome::shut;
    if (chain_length_ == 0) return Outcome::done;
    // Another thread is posting, and takes the chain one by one unless it lets go meanwhile.
    Fifo<Posting> rest = chain_;
    Posting* const first = rest.pop();
    Posting* const second = first->next;
    answer = baton_.take_or_leave(first);
    if (answer == Baton::Answer::left_with_holder) {
      chain_ = rest;
      --chain_length_;
    } else {
      first->next = second;
    }
  }
  waiting_.splice(chain_);
  accepted_.add(std::exchange(chain_length_, 0));
  return serve(Poster::owner);
}

template <typename Request>
[[gnu::always_inline]] inline auto WorkQueue<Request>::serve(Poster poster) noexcept -> Outcome {
  for (unsigned round = 0;; ++round) {
    const bool posts = poster == Poster::owner || round < rounds_for_others;
    if (posts) post_waiting(poster);
    const bool all_is_well = posts && error_ == 0;
    if (baton_.try_release(waiting_, accepted_)) {
      return all_is_well ? Outcome::done : Outcome::needs_review;
    }
  }
}

template <typename Request>
[[gnu::always_inline]] inline void WorkQueue<Request>::post_waiting(Poster poster) noexcept {
  while (!waiting_.empty() && error_ == 0) {
    const auto room = static_cast<unsigned>(size_ - (posted_.get() - completed_.get()));
    if (room == 0) return waits_.set(true);
    fence_where_weak(std::memory_order_acquire);  // See completed_.
    Fifo<Posting> list = link_list(room);
    if (poster == Poster::other_thread) {
      hand_over_and_post(list);
      continue;
    }
    Request& first = request_of(*list.front());
    handed_over_.take_all(outstanding_);
    outstanding_.splice(list);
    post(first);
  }
  waits_.set(false);
}

/// Takes the first few that wait, and makes one list of their requests, with a signalled end.
template <typename Request>
[[gnu::always_inline]] inline Fifo<Posting> WorkQueue<Request>::link_list(unsigned room) noexcept {
  const unsigned most = std::min(room, longest_chain);
  Posting* last = waiting_.front();
  Time earliest = deadline_of(*last);  // Since the last that was signalled.
  unsigned count = 1;
  for (; count < most && last->next != nullptr; last = last->next, ++count) {
    request_of(*last).next = &request_of(*last->next);
    if constexpr (for_sends) {
      const Time deadline = deadline_of(*last->next);
      if (deadline == earliest) continue;
      const bool too_late = deadline > earliest && deadline > earliest + deadline_slack;
      if (too_late) last->send.send_flags |= IBV_SEND_SIGNALED;
      earliest = too_late ? deadline : std::min(earliest, deadline);
    }
  }
  if constexpr (for_sends) last->send.send_flags |= IBV_SEND_SIGNALED;
  posted_.add(count);
  return waiting_.cut(nullptr, *last);
}

/// The owner may complete an operation, and the host reuse it, while the provider is still reading
/// the list. So the provider gets copies.
template <typename Request>
[[gnu::noinline]] void WorkQueue<Request>::hand_over_and_post(Fifo<Posting> list) noexcept {
  std::array<Request, longest_chain> copies;  // NOLINT(*-member-init): filled as far as it is used.
  Request* copy = copies.data();
  while (Posting* const posting = list.pop()) {
    *copy = request_of(*posting);
    if (!list.empty()) copy->next = copy + 1;
    ++copy;
    handed_over_.push(*posting);
  }
  post(copies.front());
}

template <typename Request>
[[gnu::always_inline]] inline void WorkQueue<Request>::post(Request& first) noexcept {
  post_calls_.add();
  Request* refused = nullptr;
  if (const int error = post_list(qp_, first, refused); error != 0) [[unlikely]] {
    note_refusal(first, refused != nullptr ? refused : &first, error);
  }
}

/// The refused request and the rest of its list stay among the outstanding, to be given up when the
/// QP is gone. That is safe even if the provider has taken them after all.
template <typename Request>
[[gnu::noinline]] void WorkQueue<Request>::note_refusal(Request& first, const Request* refused,
                                                        int error) noexcept {
  error_ = is_in_error_state(qp_) ? ECANCELED : error;
  refused_.store(address_of(refused->wr_id), std::memory_order_release);
  if constexpr (for_sends) {
    const Request* taken = nullptr;
    for (const Request* each = &first; each != refused; each = each->next) taken = each;
    if (taken == nullptr || is_signalled(*taken)) return;
    // In the refused one's slot. Even if the peer refuses this, its entry shows that those before
    // it have succeeded.
    ibv_send_wr closer{};
    closer.wr_id = make_wr_id(address_of(taken->wr_id), Tag::closer);
    closer.opcode = IBV_WR_RDMA_WRITE;
    closer.send_flags = IBV_SEND_SIGNALED;
    post_request(qp_, closer);
  }
}

template <typename Request>
bool WorkQueue<Request>::survey(Time& deadline) noexcept {
  if (baton_.take_or_leave(nullptr) != Baton::Answer::taken) return false;
  // seq_cst: pairs with the store in EndpointState::set_deadline.
  const auto note = [&](const Posting& each) {
    deadline = std::min(deadline, each.deadline.load());
  };
  for (const Posting* each = waiting_.front(); each != nullptr; each = each->next) note(*each);
  serve(Poster::owner);
  handed_over_.take_all(outstanding_);
  for (Posting* each = outstanding_.front(); each != nullptr; each = each->next) {
    if (is_signalled(request_of(*each))) note(*each);
  }
  return true;
}

template <typename Request>
Fifo<Posting> WorkQueue<Request>::give_up() {
  handed_over_.take_all(outstanding_);
  Fifo<Posting> left = std::exchange(outstanding_, {});
  left.splice(waiting_);
  left.splice(chain_);
  chain_length_ = 0;
  completed_.set(posted_.get());
  accepted_.set(posted_.get());
  return left;
}

template <typename Request>
void WorkQueue<Request>::read(EndpointStats& into) const {
  const std::uint64_t posted = posted_.get();
  into.sends = posted;
  into.post_calls = post_calls_.get();
  into.waits = waits_.count();
  into.outstanding = static_cast<unsigned>(posted - std::min(posted, completed_.get()));
  into.waiting = static_cast<unsigned>(std::max(accepted_.get(), posted) - posted);
}

template class WorkQueue<ibv_send_wr>;
template class WorkQueue<ibv_recv_wr>;

}  // namespace cqrt::detail

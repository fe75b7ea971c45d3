#pragma once

#include <cqrt/operation.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <type_traits>

#include "runtime/base/clock.h"
#include "runtime/base/counter.h"
#include "runtime/base/lists.h"
#include "runtime/base/weak_order.h"
#include "runtime/connection/baton.h"
#include "runtime/connection/wr_id.h"

namespace cqrt::detail {

inline constexpr unsigned longest_chain = 16;

/// The operations of a QP's send queue or receive queue, in the order in which the device gets
/// them. Each passes through three lists:
///
///   chain        It was posted in one of the queue's callbacks, which has not returned yet.
///   waiting      The device has no room for it, or the baton's holder has yet to get to it.
///   outstanding  The device has it.
///
/// Thread: `post_now`, `shut` and `read` from any; the rest from the queue's callbacks, the owner.
template <typename Request>
class WorkQueue {
 public:
  static constexpr bool for_sends = std::is_same_v<Request, ibv_send_wr>;

  enum class Poster : bool { owner, other_thread };
  /// With `needs_review`, a request was refused, or some were left for the owner to post.
  enum class Outcome { done, needs_review, shut };

  /// A request that the device would not take. None after it is posted.
  struct Refusal {
    std::uint64_t operation;  ///< Its address, or zero if there is none.
    int error;                ///< ECANCELED if the cause is that the QP had failed.
  };

  /// The operations that one entry completes: its own, which is last, and the unsignalled before
  /// it.
  struct Completed {
    Fifo<Posting> postings;
    bool in_order = true;  ///< No signalled operation before them still awaits its entry.
  };

  WorkQueue(ibv_qp* qp, unsigned size) : qp_(qp), size_(size) {}

  static Request& request_of(Posting& posting) {
    if constexpr (for_sends) {
      return posting.send;
    } else {
      return posting.receive;
    }
  }

  /// Unless the outcome is `shut`, the operation may have completed before this returns.
  Outcome post_now(Posting& posting, Poster poster) noexcept;
  /// Returns the chain's length.
  unsigned add_to_chain(Posting& posting) {
    chain_.push(posting);
    return ++chain_length_;
  }
  /// Posts the chain, and what has been waiting for the room that completions have made.
  Outcome flush() noexcept {
    return chain_length_ == 0 && !room_is_news_ ? Outcome::done : flush_news();
  }

  /// Of those that the owner knows to be outstanding, or null.
  [[nodiscard]] const Posting* oldest() const { return outstanding_.front(); }
  /// Empty if no outstanding operation has that address. Call `flush` afterwards.
  Completed complete(std::uint64_t address) {
    handed_over_.take_all(outstanding_);
    Posting* before = nullptr;
    unsigned count = 1;
    for (Posting* each = outstanding_.front(); each != nullptr; each = each->next, ++count) {
      if (address_of(*each) == address) {
        fence_where_weak(std::memory_order_release);  // See completed_.
        completed_.add(count);
        room_is_news_ = true;
        return {outstanding_.cut(before, *each), before == nullptr};
      }
      if (is_signalled(request_of(*each))) [[unlikely]] {
        before = each;
        count = 0;
      }
    }
    return {};
  }

  /// Lowers `deadline` to the earliest that counts, and posts what it can. False if another thread
  /// has the baton, or it is shut.
  bool survey(Time& deadline) noexcept;
  /// Whether the device has completed all that it took. That some are waiting is not known here.
  [[nodiscard]] bool device_is_done() const {
    return outstanding_.empty() ? handed_over_.empty()
                                : address_of(*outstanding_.front()) == refusal().operation;
  }
  [[nodiscard]] Refusal refusal() const {
    // Acquire: pairs with the store in `note_refusal`.
    const std::uint64_t operation = refused_.load(std::memory_order_acquire);
    return {operation, operation != 0 ? error_ : 0};
  }

  /// Returns when no post is under way, and none can start.
  void shut() { baton_.shut(); }
  /// Once it is shut: all that is left, oldest first.
  Fifo<Posting> give_up();

  void read(EndpointStats& into) const;

 private:
  static bool is_signalled(const Request& request) {
    if constexpr (for_sends) return (request.send_flags & IBV_SEND_SIGNALED) != 0;
    return true;
  }

  Outcome flush_news() noexcept;
  // These need the baton, and the first gives it up.
  Outcome serve(Poster poster) noexcept;
  void post_waiting(Poster poster) noexcept;
  Fifo<Posting> link_list(unsigned room) noexcept;
  void hand_over_and_post(Fifo<Posting> list) noexcept;
  void post(Request& first) noexcept;
  void note_refusal(Request& first, const Request* refused, int error) noexcept;

  Fifo<Posting> chain_;  // The owner's, as are the next three.
  unsigned chain_length_ = 0;
  bool room_is_news_ = false;
  Fifo<Posting> outstanding_;
  // The owner writes it, and then changes the baton's word, which shows it to the next holder. A
  // holder may read it earlier, and must then also see the poll that made room in the provider. So
  // the release fence in `complete` pairs with the acquire fence in `post_waiting`.
  Counter completed_;
  /// Outstanding operations that another thread has posted. They come after `outstanding_`.
  Inbox<Posting> handed_over_;

  Baton baton_;  // Its holder writes all that follows.
  ibv_qp* const qp_;
  const unsigned size_;
  int error_ = 0;
  std::atomic<std::uint64_t> refused_ = 0;
  Fifo<Posting> waiting_;
  Counter accepted_;
  Counter posted_;
  Counter post_calls_;
  Spells waits_;
};

}  // namespace cqrt::detail

#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/soft/device.h"
#include "runtime/soft/followup.h"
#include "runtime/soft/receive_queue.h"
#include "runtime/soft/spin_lock.h"
#include "runtime/soft/wire.h"

namespace cqrt::soft {

/// An ibv_qp_ex begins with its ibv_qp.
struct QpHandle : ibv_qp {
  ibv_qp_ex* as_extended() { return reinterpret_cast<ibv_qp_ex*>(this); }

  alignas(ibv_qp_ex) std::array<std::byte, sizeof(ibv_qp_ex) - sizeof(ibv_qp)> rest;
};

/// A reliable connected QP. Without a wire, a send is carried out as it is posted, so the send
/// queue holds only a request that found no receive, and those behind it. With a wire it holds
/// every request until the peer has answered.
///
/// Thread: any.
class Qp : public QpHandle, public Object {
 public:
  /// A copy of a request, with everything that its poster may reuse.
  struct WaitingSend {
    explicit WaitingSend(const ibv_send_wr& original);

    ibv_send_wr request;
    std::vector<ibv_sge> buffers;
    std::vector<std::byte> inline_data;
  };
  using WaitingSends = std::list<WaitingSend>;

  /// Needs the device's mutex.
  Qp(const ibv_qp_init_attr& attributes, const Device& device);

  static Qp& of(ibv_qp* qp) { return *static_cast<Qp*>(qp); }

  // Each leaves `request` at the one that it refuses.
  int post_send(ibv_send_wr*& request);
  int post_recv(ibv_recv_wr*& request);

  /// `state` is only what the last modify asked for, as in libibverbs.
  [[nodiscard]] ibv_qp_state actual_state() const { return state_; }
  [[nodiscard]] const ibv_qp_cap& limits() const { return limits_; }
  [[nodiscard]] bool is_signalled(const ibv_send_wr& request) const {
    return ((request.send_flags | forced_flags_) & IBV_SEND_SIGNALED) != 0;
  }
  void raise(ibv_event_type type);
  /// Enters the error state because of `cause`. Takes no lock of a QP.
  void fail(ibv_event_type cause, Followup& followup);
  /// Returns once the requests that are being carried out have finished.
  void await_transfers() { const std::lock_guard lock(send_lock_); }

  // These need the device's mutex.
  int modify(const ibv_qp_attr& attributes, int mask, Followup& followup);
  /// Does what has become possible: retries the waiting sends, or flushes in the error state.
  void advance(Followup& followup);
  /// Leaves the peer and drops every request, with no completions.
  void reset(Followup& followup);
  /// Resets it for good, and leaves in its CQs what the profile's destroy does.
  void end(Followup& followup);
  /// A hung QP queues what is posted and completes nothing.
  void set_hung(bool hung, Followup& followup);

  // These are for the wire.
  void attach(std::unique_ptr<WireEnd> end) { wire_end_ = std::move(end); }
  [[nodiscard]] WireEnd* wire_end() const { return wire_end_.get(); }
  SpinLock& send_lock() { return send_lock_; }
  /// Needs the send lock. Outside RTS, any post may flush them.
  WaitingSends& waiting_sends() { return waiting_; }

  AsyncTally async_tally;

 private:
  friend class Requester;
  friend class Responder;
  friend class Transfer;

  [[nodiscard]] int check(const ibv_send_wr& request) const;
  // These need the send lock. A QP has a peer only once both have reached RTR.
  [[nodiscard]] bool peer_answers() const {
    return peer_ != nullptr && peer_->state_ != IBV_QPS_ERR;
  }
  bool covers_anew(const ibv_send_wr& write);
  void post_plain_writes(ibv_send_wr*& request, std::size_t& room, Followup& followup);
  int post_any(ibv_send_wr*& request, std::size_t room, Followup& followup);

  void pair_with(std::uint32_t number);
  void set_peer(Qp* peer);
  void leave_peer(Followup& followup);
  void disown_entries();
  void flush(Followup& followup);  ///< Needs the send lock.
  // Each needs its queue's lock, and gives the entries `number` as their QP's.
  void flush_sends(std::uint32_t number, Followup& followup);
  void flush_receives(std::uint32_t number, Followup& followup);

  // What the peer reads for each request.
  std::atomic<ibv_qp_state> state_;
  std::atomic<unsigned> remote_access_ = 0;
  ReceiveQueue& receives_;  ///< Its own, or its SRQ's.

  const ibv_qp_cap limits_;
  const unsigned forced_flags_;
  std::uint32_t destination_ = 0;             ///< The device's mutex guards it.
  std::atomic<bool> moved_to_error_ = false;  ///< By a modify, and not by a failure.

  alignas(cache_line) SpinLock send_lock_;
  bool waits_for_receives_ = true;
  bool flushed_ = false;
  bool hung_;       ///< Changes under both the send lock and the receive queue's.
  bool short_cut_;  ///< Whether post_plain_writes() may be used.
  /// Changes under both the device's mutex and the send lock, so either keeps the peer alive.
  Qp* peer_ = nullptr;
  std::unique_ptr<WireEnd> wire_end_;  ///< In place of a peer.
  WaitingSends waiting_;
  // What the last write read from and wrote to, which the next one is likely to use too.
  Grant local_;
  Grant remote_;
  std::uint64_t known_removals_ = 0;

  alignas(cache_line) ReceiveQueue own_receives_;
  /// The receive that a message is arriving in. Changes under the lock of `receives_`, or in a
  /// reset.
  std::optional<std::uint64_t> half_filled_;
};

}  // namespace cqrt::soft

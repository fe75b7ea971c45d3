#pragma once

#include <cqrt/stats.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <cassert>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "runtime/base/counter.h"
#include "runtime/device/ack_counter.h"
#include "runtime/device/device_state.h"

namespace cqrt::detail {

/// The right to poll and arm one CQ. Providers such as mlx5 read state in one of those calls that
/// the other writes, with no lock, so each Cq has a single token and only its holder makes them.
///
/// Thread: one at a time. Whoever passes it on must release, and whoever takes it must acquire.
class PollToken {
 public:
  PollToken(PollToken&& other) noexcept : cq_(std::exchange(other.cq_, nullptr)) {}
  PollToken& operator=(PollToken&& other) noexcept {
    cq_ = std::exchange(other.cq_, nullptr);
    return *this;
  }

 private:
  friend class Cq;
  explicit PollToken(ibv_cq* cq) : cq_(cq) {}

  ibv_cq* cq_;
};

/// A CQ that is polled no more, and has yet to be destroyed. It may outlive its queue.
///
/// Thread: one at a time.
class SpentCq {
 public:
  SpentCq(std::shared_ptr<DeviceState> device, ibv_cq* cq) : device_(std::move(device)), cq_(cq) {}

  /// Returns 0 if the CQ is gone, and otherwise an errno value. It blocks while one of the CQ's
  /// events has been read and not acked.
  int destroy();
  /// Whether `destroy` may be called. False once the CQ is gone, and once it has been leaked
  /// because its provider does not survive a second try.
  [[nodiscard]] bool remains() const { return device_ != nullptr; }
  /// Leaves the CQ to its device, which tries once more when it ends.
  void abandon() { std::exchange(device_, nullptr)->adopt(cq_); }

 private:
  std::shared_ptr<DeviceState> device_;
  ibv_cq* cq_;
};

/// A completion queue, from its creation until its last poll.
///
/// Thread: calls that take the token are its holder's, `count_event` is for the one who reads the
/// channel, and the rest are any thread's. `device`, `one_cqs_worth` and `resize` must come before
/// `withdraw`.
class Cq {
 public:
  explicit Cq(unsigned ack_batch) : acks_(ack_batch) {}

  /// The greatest depth that leaves the device room for markers too.
  static unsigned deepest_with_markers(const DeviceState& device);

  /// Makes the CQ, as DeviceState::create_cq does, and returns the features that it has. Throws
  /// Error, starting with `label`.
  CqFeatures create(std::shared_ptr<DeviceState> device, unsigned core, unsigned depth,
                    const std::string& label, bool own_channel = false, CqFeatures wanted = {});
  /// There is only one, so call this once.
  PollToken take_token();

  /// Returns the number of entries, or a negative number whose meaning depends on the provider.
  [[nodiscard]] int poll(const PollToken& token, std::span<ibv_wc> entries) const {
    assert(token.cq_ == handle());
    return ibv_poll_cq(token.cq_, static_cast<int>(entries.size()), entries.data());
  }
  /// Opens a poll of an extended CQ. Returns 1 if `cq` stands at an entry, and otherwise what
  /// `poll` does.
  [[nodiscard]] int start_poll(const PollToken& token, ibv_cq_ex*& cq) const {
    assert(token.cq_ == handle());
    ibv_poll_cq_attr attributes{};
    cq = reinterpret_cast<ibv_cq_ex*>(token.cq_);
    const int error = ibv_start_poll(cq, &attributes);
    return error == 0 ? 1 : error == ENOENT ? 0 : -std::abs(error);
  }
  /// Has the next completion raise an event. Returns 0 or an errno value.
  [[nodiscard]] int arm(const PollToken& token) const;
  /// Counts an event that was read from the channel, to be acked with others.
  void count_event();
  void set_ack_batch(unsigned events) { acks_.set_flush_at(events); }
  /// One call at a time. Returns 0 or an errno value.
  int resize(unsigned depth);
  /// Ends the polling, and acks the events that were counted. `handle()` is null from then on.
  SpentCq withdraw(PollToken token);

  [[nodiscard]] ibv_cq* handle() const { return handle_.load(); }
  [[nodiscard]] DeviceState& device() const { return *device_; }
  /// The greatest size that the device has reported for the CQ.
  [[nodiscard]] unsigned capacity() const { return capacity_.load(); }
  /// After this many entries, a CQ that never runs empty has given all that it holds now.
  [[nodiscard]] std::uint64_t one_cqs_worth() const {
    return std::uint64_t{capacity()} * device_->provider().rings;
  }
  /// How many of the markers that `retire` posts fit beside the host's requests.
  [[nodiscard]] unsigned marker_room() const { return marker_room_.load(); }
  void read(QueueStats& into) const;

 private:
  [[nodiscard]] int size_for(unsigned depth) const;
  void note_size(unsigned depth);

  Counter events_;
  Counter ack_calls_;
  AckCounter acks_;
  std::shared_ptr<DeviceState> device_;
  // seq_cst: the stores in `resize` and `withdraw` pair with the loads in the accessors above.
  std::atomic<ibv_cq*> handle_ = nullptr;
  std::atomic<unsigned> capacity_ = 0;
  std::atomic<std::uint16_t> marker_room_ = 0;
  bool token_taken_ = false;
};

}  // namespace cqrt::detail

#pragma once

#include <cqrt/cqrt.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "benchmarks/remote/cm.h"
#include "benchmarks/remote/resources.h"
#include "benchmarks/remote/wire.h"

namespace cqrt::bench::remote {

/// The control connection: a QP of its own, on a core that the caller drives, so that the
/// measured cores never see it. A process that dies disconnects, but a host that dies says
/// nothing, so the ends also exchange heartbeats.
///
/// Thread: one owner, which must call `wait` often; `wake` from any.
class Peer {
 public:
  /// `id` has a device and is not yet connected. `on_event` gets the events of all other ids.
  Peer(const CmChannel& channel, OwnedId id, Duration patience,
       std::function<void(CmEvent)> on_event);

  [[nodiscard]] rdma_cm_id& id() const { return *id_; }
  [[nodiscard]] QpTerms terms() const { return {.qp = qp_.get()}; }
  /// Brings the QP up, ready for the peer's first message.
  void open(Role role);

  void send(const Message& message);
  /// Returns when something has happened, and after `longest` at the latest. Throws if the peer
  /// has vanished or breaks the protocol.
  void wait(Duration longest = std::chrono::milliseconds(500));
  void wake() const;

  [[nodiscard]] bool has_message() const { return !inbox_.empty(); }
  /// Waits for one, for as long as the peer lives.
  [[nodiscard]] Message receive();
  template <class Body>
  [[nodiscard]] Body expect(Message message) const {
    if (Body* body = std::get_if<Body>(&message)) return std::move(*body);
    reject(message);
  }
  [[noreturn]] void reject(const Message& unexpected) const;

  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  void handle(Batch batch);
  void post_receive(std::uint64_t slot);
  void read_cm_events();
  void lose(const std::string& reason);
  [[nodiscard]] ibv_sge buffer_of(std::uint64_t slot, std::size_t bytes) const;

  const CmChannel& channel_;
  OwnedId id_;
  const std::string name_;
  const Duration patience_;
  std::function<void(CmEvent)> on_event_;
  std::deque<Message> inbox_;
  std::string loss_;
  std::uint64_t sent_ = 0;
  std::uint64_t confirmed_ = 0;
  unsigned heartbeats_left_ = 0;  // Until the peer is next heard.
  Time last_sent_ = Clock::now();
  Time last_heard_ = Clock::now();
  Runtime runtime_;
  Device device_;
  Buffer buffer_;
  Queue queue_;
  OwnedQp qp_;
};

}  // namespace cqrt::bench::remote

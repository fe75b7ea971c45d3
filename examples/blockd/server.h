#pragma once

#include <cqrt/cqrt.h>

#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "examples/blockd/adapter.h"
#include "examples/blockd/cm.h"
#include "examples/blockd/disk.h"
#include "examples/blockd/session.h"

namespace blockd {

/// Listens on one address, and keeps a Session for each client.
///
/// Thread: the one that drives `control`, a host core. Making a QP takes milliseconds, so it is
/// kept off the cores that poll.
class Server {
 public:
  Server(cqrt::Runtime& runtime, cqrt::Core control, Disk& disk, sockaddr_storage address,
         std::size_t max_clients);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() { stop(); }

  /// Stops listening, closes every session and waits for them.
  void stop();

  /// Sleeps until the control core has work, and does it.
  void turn() const { control_.poll(/*budget=*/1, std::chrono::nanoseconds::max()); }

  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] std::size_t clients() const { return connections_.size(); }
  /// Says how many buffers are back, for the log.
  [[nodiscard]] std::string buffers() const;
  /// Why it can take no more clients. Empty while it can.
  [[nodiscard]] const std::string& failure() const { return failure_; }

 private:
  struct Connection {
    CmId id;
    std::unique_ptr<Session> session{};
  };

  void on_cm_readable();
  void on_event(const CmEvent& event);
  void on_connect_request(const CmEvent& event);
  void forget(rdma_cm_id* id);

  cqrt::Runtime& runtime_;
  const cqrt::Core control_;
  Disk& disk_;
  const std::size_t max_clients_;
  std::string address_;
  std::string failure_;

  std::mutex cm_mutex_;
  CmChannel channel_ = open_channel();
  CmId listener_ = create_id(channel_);
  std::map<ibv_context*, Adapter> adapters_;  // A wildcard address may have several.
  std::map<rdma_cm_id*, Connection> connections_;
  cqrt::Subscription watch_;
};

}  // namespace blockd

#pragma once

#include <cqrt/connections.h>
#include <cqrt/cqrt.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "examples/blockd/cm.h"
#include "examples/blockd/protocol.h"
#include "examples/blockd/registered.h"

namespace blockd {

/// A connection to blockd, with `max_depth` slots that can each hold a request. Failures throw.
///
/// Thread: one at a time. The caller drives cqrt's only core while it waits, so nothing is locked.
class Client {
 public:
  /// It gives up on a daemon that stays silent for `timeout`.
  Client(const std::string& address, std::chrono::seconds timeout, const Hello& hello = {});

  [[nodiscard]] std::uint64_t disk_size() const { return disk_size_; }
  [[nodiscard]] std::span<std::byte> data(unsigned slot) { return (*memory_)->data.at(slot); }

  /// A request that names the slot's data.
  [[nodiscard]] Request request(unsigned slot, Command command, std::uint64_t offset = 0,
                                std::uint32_t length = 0) const;
  /// Sends the first `size` bytes of it. Its tag names the slot, which must be free.
  void submit(const Request& request, std::uint32_t size = sizeof(Request));
  /// Waits for the slot's answer, and frees the slot.
  [[nodiscard]] Status finish(unsigned slot);
  /// Waits until some slot can be finished at once, and names it.
  [[nodiscard]] unsigned await_any();

 private:
  struct Buffers {
    std::array<Request, max_depth + 1> requests;  // One spare, so that any `size` stays inside.
    std::array<std::array<std::byte, max_length>, max_depth> data;
  };

  /// The send of one request. Its buffer is in use until that has completed, reply or not.
  struct Slot final : cqrt::Operation {
    void on_complete(const ibv_wc& completion) override;
    [[nodiscard]] bool done() const { return !sending && status.has_value(); }

    Client* client = nullptr;
    bool sending = false;
    std::optional<Status> status;
  };

  void resolve();
  void create_endpoint();
  void connect(const Hello& hello);
  CmEvent await_event(rdma_cm_event_type expected);
  void await(const std::function<bool()>& condition);
  void on_reply(std::span<const std::byte> message);
  void fail(const std::string& reason);

  const std::string address_;
  const std::chrono::seconds timeout_;
  sockaddr_storage peer_;
  std::uint64_t disk_size_ = 0;
  std::string failure_;
  std::optional<CmEvent> event_;
  unsigned last_found_ = 0;

  CmChannel channel_ = open_channel();
  CmId id_ = create_id(channel_);
  std::optional<Registered<Buffers>> memory_;
  std::array<Slot, max_depth> slots_;
  cqrt::Endpoint endpoint_;
  // After all that the callbacks use: its destructor runs the last of them.
  cqrt::Runtime runtime_{{}, {.host_cores = 1}};
  cqrt::SharedQueues queues_;
  cqrt::Subscription watch_;
};

/// Throws unless the status is `ok`.
void require_ok(Status status);

}  // namespace blockd

#pragma once

#include <cqrt/connections.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "examples/blockd/adapter.h"
#include "examples/blockd/cm.h"
#include "examples/blockd/data_buffer.h"
#include "examples/blockd/disk.h"
#include "examples/blockd/protocol.h"

namespace blockd {

/// One client: its endpoint, its data buffers, and the coroutines that serve its requests.
///
/// Thread: the control thread makes the public calls. The rest runs in the pool, as callbacks of
/// the endpoint's queue. Lifetime: destroy it after `on_closed`, and `id` after that.
class Session {
 public:
  /// Creates the QP. If this throws, `on_closed` does not run. `cm_mutex` is held by whoever makes
  /// an rdma_cm call that touches a QP.
  Session(const Adapter& adapter, rdma_cm_id* id, Disk& disk, std::mutex& cm_mutex,
          std::function<void()> on_closed);

  /// Accepts the connection. If it throws, call `close`.
  void accept(std::uint8_t client_read_depth);
  /// Releases the QP, and lets the requests under way end. Returns at once.
  void close() const { endpoint_.close(); }

  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  void on_request(std::span<const std::byte> message);
  [[nodiscard]] std::unique_ptr<DataBuffer> take_buffer();
  cqrt::Task<> serve_backlog(std::unique_ptr<DataBuffer> buffer);
  /// Yields the status of the last work request that it made.
  cqrt::Task<ibv_wc_status> serve(Request request, const DataBuffer& memory);
  /// Serves no more requests. The first reason, unless it is empty, goes to the log.
  void drop(const std::string& reason);

  rdma_cm_id* const id_;
  const std::string name_;
  Disk& disk_;
  std::mutex& cm_mutex_;
  const Pd pd_;
  const unsigned data_access_;

  std::deque<Request> backlog_;
  unsigned serving_ = 0;  // Coroutines, each of which has a buffer.
  bool dropped_ = false;
  std::vector<std::unique_ptr<DataBuffer>> spare_buffers_;
  cqrt::Endpoint endpoint_;
  std::optional<cqrt::Timer> idle_timer_;
};

}  // namespace blockd

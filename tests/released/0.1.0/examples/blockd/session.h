#pragma once

#include <cqrt/cqrt.h>
#include <cqrt/operation.h>

#include <array>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>

#include "examples/blockd/cm.h"
#include "examples/blockd/disk.h"
#include "examples/blockd/protocol.h"
#include "examples/blockd/registered.h"
#include "examples/detached.h"

namespace blockd {

/// One client: its queue, its QP, its buffers, and the coroutines that serve its requests.
///
/// Thread: the control thread makes the calls; the coroutines run in the pool. Lifetime: destroy
/// it after `on_closed`, and `id` after that.
class Session {
 public:
  /// `cm_mutex` is held by whoever makes an rdma_cm call that touches a QP.
  Session(cqrt::Runtime& runtime, const cqrt::Device& device, rdma_cm_id* id, Disk& disk,
          std::mutex& cm_mutex, std::function<void()> on_closed);

  /// Creates the QP and accepts the connection. If it throws, call `close`.
  void accept(std::uint8_t client_read_depth);
  /// Retires the QP, lets the requests under way end, and closes the queue. Returns at once.
  void close() const { queue_.close(); }

  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  struct Slot {
    Request request;
    Reply reply;
    std::array<std::byte, max_length> data;
  };

  /// A slot takes its next request only once its reply is known to have arrived, and by then the
  /// client may have sent another. The second set is there for that one.
  static constexpr unsigned slot_count = 2 * max_depth;

  struct Buffers {
    std::array<Slot, slot_count> slots;
  };

  example::Detached serve(Slot& slot);
  [[nodiscard]] bool succeeded(const ibv_wc& completion) const;

  rdma_cm_id* const id_;
  const std::string name_;
  Disk& disk_;
  std::mutex& cm_mutex_;
  Registered<Buffers> memory_;
  cqrt::Endpoint endpoint_;
  cqrt::OperationQueue queue_;
};

}  // namespace blockd

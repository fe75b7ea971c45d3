#pragma once

#include <cqrt/connections.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/connection/endpoint_table.h"
#include "runtime/connection/shared_endpoint.h"

namespace cqrt::detail {

/// One of the queues of a SharedQueues: its endpoints, and the callbacks that take each entry to
/// its endpoint. At any time, those of its endpoints that have an SRQ have the same one.
///
/// Thread: any, but the `on_` calls belong to the queue's callbacks.
class SharedQueue final : public std::enable_shared_from_this<SharedQueue>,
                          public SharedEndpoint::Home {
 public:
  /// Gets back the room that was reserved on a queue.
  class Landlord {
   public:
    virtual void give_back(std::uint64_t id, unsigned entries) noexcept = 0;

   protected:
    ~Landlord() = default;
  };

  /// `landlord` knows it by `id`, and must live until the queue has closed.
  SharedQueue(Landlord& landlord, std::uint64_t id) : landlord_(landlord), id_(id) {}

  /// This and the next span the creation of a QP, which may get messages before its endpoint is
  /// added. The caller holds the queue.
  void begin_open() { opens_.fetch_add(1); }
  /// `orphaned` is the SRQ of an open that has failed, whose QP may have used some of its buffers.
  void end_open(QueueState& queue, const std::shared_ptr<SrqPool>& orphaned) noexcept;
  /// `pool` is null unless it has an SRQ. If this throws, it has done nothing.
  void add(const std::shared_ptr<SharedEndpoint>& endpoint, std::shared_ptr<SrqPool> pool);
  /// For those that are added later too.
  void close_endpoints() noexcept;
  void list_endpoints(QueueStats& into);

  void on_completions(Batch batch);
  /// Some are left if the Runtime ended while the queue was being created.
  void on_closed(FirstException& thrown);

 private:
  void remove(SharedEndpoint& endpoint) noexcept override;
  void admit_newcomers() {
    if (!newcomers_.empty()) [[unlikely]] {
      take_newcomers();
    }
  }
  void take_newcomers();
  void on_receive(const ibv_wc& entry, CallbackScope& scope, FirstException& thrown);
  [[nodiscard]] SharedEndpoint* recipient_of(const ibv_wc& entry, bool even_if_destroyed) const;
  void place_strays(CallbackScope& scope, FirstException& thrown);
  void give_back_to_orphaned_pool(const ibv_wc& entry);

  // The queue's callbacks'.
  EndpointTable table_;
  std::shared_ptr<SrqPool> pool_;  // While it has endpoints.
  ReturnTray tray_;
  std::vector<ibv_wc> strays_;  // Receives whose endpoint may be one that is being opened.
  // Of opens that have failed. Another open can keep their strays waiting beyond their fence.
  std::vector<std::shared_ptr<SrqPool>> orphaned_pools_;

  // seq_cst: an open adds its endpoint, counts down and reads the flag, while a callback sets the
  // flag, reads the count and takes the newcomers. So one of them sees to the strays.
  Inbox<SharedEndpoint> newcomers_;
  std::atomic<unsigned> opens_ = 0;
  std::atomic<bool> has_strays_ = false;

  Landlord& landlord_;
  const std::uint64_t id_;
  std::mutex mutex_;                        // Taken before an endpoint's.
  std::vector<SharedEndpoint*> endpoints_;  // Each at its `place`.
  std::shared_ptr<SrqPool> newcomers_pool_;
  bool closing_ = false;
};

}  // namespace cqrt::detail

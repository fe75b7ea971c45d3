#pragma once

#include <cqrt/connections.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runtime/connection/endpoint_plan.h"
#include "runtime/connection/room_ledger.h"
#include "runtime/connection/shared_queue.h"

namespace cqrt::detail {

/// What a SharedQueues asks of its Runtime, which may have ended. Both calls throw Error.
///
/// Thread: any.
class QueueSource {
 public:
  struct Place {
    unsigned core;
    unsigned threads;  ///< That can run the callbacks of its queues.
  };

  virtual ~QueueSource() = default;

  [[nodiscard]] virtual const DeviceState& device() const = 0;
  virtual Place choose_core(const QueueOptions& options, std::span<const unsigned> endpoints,
                            const std::string& label) = 0;
  virtual std::shared_ptr<QueueState> create_queue(QueueOptions options) = 0;
};

/// The queues of one SharedQueues. It finds room for each endpoint, and closes each queue after its
/// last endpoint, so that the CQ is empty and unused by then.
///
/// Thread: any. Lifetime: shared by the host's handle and by each queue until it has closed.
class QueueDirectory final : public std::enable_shared_from_this<QueueDirectory>,
                             private SharedQueue::Landlord {
 public:
  /// Throws Error.
  QueueDirectory(std::shared_ptr<QueueSource> source, std::shared_ptr<Retirements> retirements,
                 unsigned cores, SharedQueuesOptions options);

  std::shared_ptr<EndpointState> open(EndpointOptions options);
  [[nodiscard]] std::vector<QueueRef> queues() const;
  void close() noexcept;
  /// After `close`: returns when the queues of cores that have a thread have closed.
  void wait() const;

 private:
  struct Listing {
    RoomLedger::Id id;
    std::shared_ptr<SharedQueue> endpoints;
    std::shared_ptr<QueueState> queue{};  ///< Null while it is being created.
    bool closing = false;                 ///< By itself. It waits for its endpoints.
  };

  /// The queue that it returns is held.
  Listing reserve(QueueSource& source, const EndpointPlan& plan);
  void create_queue(QueueSource& source, Listing& listing, QueueOptions options);
  void give_back(RoomLedger::Id id, unsigned entries) noexcept override;
  void close_queue(RoomLedger::Id id) noexcept;
  void on_error(RoomLedger::Id id, const Error& error);
  void forget(RoomLedger::Id id, FirstException& thrown) noexcept;
  /// Needs the mutex.
  void close_if_unused(const Listing& listing);
  void finish_if_done(std::unique_lock<std::mutex>& lock, FirstException& thrown) noexcept;
  [[nodiscard]] Error closed(const std::string& label) const;

  const std::shared_ptr<Services> services_;
  const std::shared_ptr<Retirements> retirements_;
  const std::string name_;
  const QueueOptions template_;  // What its queues have in common.
  std::function<void(const Error&)> on_error_;
  std::function<void()> on_closed_;

  mutable std::mutex reserving_;  // Spans the creation of a CQ, which no callback must wait for.
  mutable std::mutex mutex_;
  std::shared_ptr<QueueSource> source_;  // Null once it is closing.
  RoomLedger ledger_;
  std::map<RoomLedger::Id, Listing> listings_;
  RoomLedger::Id last_id_ = 0;
  std::shared_ptr<QueueState> last_to_close_;  // It may still be running `on_closed`.
};

}  // namespace cqrt::detail

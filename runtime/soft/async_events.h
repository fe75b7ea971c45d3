#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <deque>
#include <mutex>

#include "runtime/soft/event_fd.h"

namespace cqrt::soft {

constexpr bool fails_its_qp(ibv_event_type type) {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
         type == IBV_EVENT_QP_ACCESS_ERR;
}

/// How many asynchronous events of one CQ, QP or SRQ are queued and how many were read.
/// AsyncEvents guards it.
struct AsyncTally {
  std::uint32_t unread = 0;
  std::uint32_t read = 0;
};

/// A context's queue of asynchronous events.
///
/// Thread: any.
class AsyncEvents {
 public:
  [[nodiscard]] int fd() const { return fd_.fd(); }

  /// `tally` belongs to the object that the event names, if it names one.
  void raise(const ibv_async_event& event, AsyncTally* tally);
  /// Raises IBV_EVENT_DEVICE_FATAL, and nothing after it.
  void end();
  int get(ibv_async_event& event);
  /// Drops an object's unread events, and returns how many were read.
  std::uint32_t withdraw(AsyncTally& tally);

 private:
  struct Entry {
    ibv_async_event event;
    AsyncTally* tally;
  };

  EventFd fd_;
  std::mutex mutex_;
  std::deque<Entry> entries_;
  bool ended_ = false;
};

}  // namespace cqrt::soft

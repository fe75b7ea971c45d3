#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>

#include "runtime/soft/device.h"
#include "runtime/soft/event_fd.h"
#include "runtime/soft/spin_lock.h"

namespace cqrt::soft {

/// A completion channel. CQs with unread events wait in a list that runs through the CQs, so
/// raising, reading and withdrawing events take constant time and allocate nothing.
///
/// Thread: any.
class Channel : public ibv_comp_channel, public Object {
 public:
  /// A CQ's place in that list. The channel's lock guards it.
  struct Link {
    ibv_cq* cq = nullptr;
    Link* previous = this;
    Link* next = this;
    std::uint64_t unread = 0;
    std::atomic<std::uint64_t> read = 0;  ///< Atomic for the device's counts.
  };

  Channel();
  ~Channel();

  static Channel& of(ibv_comp_channel* channel) { return *static_cast<Channel*>(channel); }

  /// Queues an event. The caller must go on to wake(), and the channel lives until it has.
  void raise(Link& link);
  void wake();
  int get(ibv_cq*& cq);
  /// Drops a CQ's unread events.
  void withdraw(Link& link);
  /// Makes the fd readable for good, so that every reader finds out that the device is dead.
  void stay_ready();

 private:
  void append(Link& link);
  static void unlink(Link& link);

  EventFd fd_;
  std::atomic<unsigned> wakes_due_ = 0;
  SpinLock lock_;
  Link list_;
};

}  // namespace cqrt::soft

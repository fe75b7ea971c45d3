#pragma once

#include <cqrt/device.h>

#include <atomic>
#include <thread>

#include "cli/soak/dice.h"
#include "cli/soak/report.h"

namespace cqrt::soak {

/// A slow host: it reads a borrowed context's async events itself, and holds each one unacked for a
/// while before it forwards it.
///
/// Thread: any. Lifetime: the destructor forwards the event that it holds.
class EventForwarder {
 public:
  EventForwarder(Device device, Tally& tally, Dice dice);
  EventForwarder(const EventForwarder&) = delete;
  EventForwarder& operator=(const EventForwarder&) = delete;
  ~EventForwarder();

  [[nodiscard]] bool has_held_an_event() const { return has_held_; }

 private:
  void forward_until_stopped(Dice dice);

  const Device device_;
  Tally& tally_;
  const int stop_fd_;
  std::atomic<bool> has_held_ = false;
  std::thread thread_;
};

}  // namespace cqrt::soak

#pragma once

#include <cqrt/connections.h>

#include <atomic>
#include <cstddef>
#include <mutex>
#include <vector>

#include "cli/soak/stage.h"

namespace cqrt::soak {

/// The messages that a server holds, and the reference for "no other message can arrive in that
/// buffer".
///
/// Thread: any.
class MessageShelf {
 public:
  explicit MessageShelf(Stage& stage) : stage_(stage) {}

  /// `closed` tells whether its endpoint has closed, and must outlive the message.
  void hold(Message message, bool shared, const std::atomic<bool>& closed);
  /// Drops the newest `most`, so that buffers go back in another order than they came.
  void drop(std::size_t most = SIZE_MAX);
  /// How many of them came through the SRQ.
  [[nodiscard]] unsigned shared() const;

 private:
  struct Held {
    Message message;
    std::vector<std::byte> copy;
    bool shared;
    const std::atomic<bool>* closed;
  };

  Stage& stage_;
  mutable std::mutex mutex_;
  std::vector<Held> held_;
};

}  // namespace cqrt::soak

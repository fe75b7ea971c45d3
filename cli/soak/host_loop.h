#pragma once

#include <cqrt/core.h>
#include <poll.h>

#include <thread>
#include <utility>

namespace cqrt::soak {

/// Drives a host's core as a daemon's event loop would: only when its fd is readable, so that a
/// missing signal shows as a hang.
class HostLoop {
 public:
  explicit HostLoop(Core core)
      : core_(std::move(core)), thread_([this] {
          for (pollfd watched{.fd = core_.fd(), .events = POLLIN, .revents = 0}; !stopping_;) {
            if (poll(&watched, 1, -1) > 0) core_.poll();
          }
        }) {}
  HostLoop(const HostLoop&) = delete;
  HostLoop& operator=(const HostLoop&) = delete;

  ~HostLoop() {
    core_.post([this] { stopping_ = true; });
    thread_.join();
  }

 private:
  const Core core_;
  bool stopping_ = false;  // The thread's.
  std::thread thread_;
};

}  // namespace cqrt::soak

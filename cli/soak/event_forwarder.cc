#include "cli/soak/event_forwarder.h"

#include <cqrt/testing.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <utility>

namespace cqrt::soak {
namespace {

constexpr unsigned longest_delay_us = 8192;

}  // namespace

EventForwarder::EventForwarder(Device device, Tally& tally, Dice dice)
    : device_(std::move(device)), tally_(tally), stop_fd_(eventfd(0, EFD_CLOEXEC)) {
  if (stop_fd_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  // Destroying an object takes back its unread events, which would leave a read blocked.
  const int fd = device_.context()->async_fd;
  fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
  thread_ = std::thread(&EventForwarder::forward_until_stopped, this, dice);
}

EventForwarder::~EventForwarder() {
  eventfd_write(stop_fd_, 1);
  thread_.join();
  close(stop_fd_);
}

void EventForwarder::forward_until_stopped(Dice dice) {
  ibv_context* const context = device_.context();
  std::array<pollfd, 2> watched{{{.fd = stop_fd_, .events = POLLIN, .revents = 0},
                                 {.fd = context->async_fd, .events = POLLIN, .revents = 0}}};
  while (watched.front().revents == 0) {
    poll(watched.data(), watched.size(), -1);
    ibv_async_event event{};
    if (testing::get_async_event(context, &event) != 0) continue;
    has_held_ = true;
    std::this_thread::sleep_for(std::chrono::microseconds(dice.size_up_to(longest_delay_us)));
    if (const std::error_code error = device_.forward(event)) {
      tally_.violation(Count::other_violations, "forward: " + error.message());
      testing::ack_async_event(context, &event);
    }
    if (event.event_type == IBV_EVENT_DEVICE_FATAL) return;
  }
}

}  // namespace cqrt::soak

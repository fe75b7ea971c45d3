#include "benchmarks/scenarios/onlooker.h"

#include <sys/socket.h>

#include <array>
#include <thread>

#include "runtime/monitor/unix_socket.h"
#include "runtime/monitor/wire.h"

namespace cqrt::bench {
namespace {

/// The server is this process's own, so it is not given a second chance.
void read_snapshot(const std::string& path, Time deadline) {
  const detail::OwnedFd socket = detail::make_unix_socket(SOCK_STREAM);
  const auto failure = [&](const char* call, int error) {
    return detail::call_failed(detail::socket_label(path), call, error, "try a quieter machine");
  };
  if (const int error = detail::connect_to(socket, path)) throw failure("connect", error);
  std::string message;
  std::array<char, 65536> block{};
  for (ssize_t count = 1; count > 0;) {
    pollfd readable{socket.get(), POLLIN, 0};
    if (!detail::poll_until({&readable, 1}, deadline)) throw failure("poll", ETIMEDOUT);
    count = recv(socket.get(), block.data(), block.size(), 0);
    if (count > 0) message.append(block.data(), static_cast<std::size_t>(count));
  }
  detail::decode(message);
}

}  // namespace

Onlooker::Onlooker(const Trial& trial) : patience_(trial.patience) {
  const bool is_cqrt = trial.subject.starts_with("cqrt") || trial.subject == "placed";
  if (trial.read_stats && is_cqrt) {
    socket_ = trial.testbed.setup().config.stats_socket;
  }
}

void Onlooker::wait(Duration length) {
  constexpr Duration period = std::chrono::milliseconds(100);
  const Time end = Clock::now() + length;
  for (; !socket_.empty() && next_read_ < end; next_read_ += period) {
    std::this_thread::sleep_until(next_read_);
    read_snapshot(socket_, Clock::now() + patience_);
    ++snapshots_;
  }
  std::this_thread::sleep_until(end);
}

void Onlooker::count_into(Sample& sample) const {
  if (!socket_.empty()) sample.figures[figure::snapshots] = snapshots_;
}

}  // namespace cqrt::bench

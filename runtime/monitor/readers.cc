#include "runtime/monitor/readers.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace cqrt::detail {

Readers::Reader::Reader(int fd, Answer whole, Time now)
    : socket(fd, "accept"), answer(std::move(whole)), connected(now), last_read(now) {
  shutdown(fd, SHUT_RD);  // Nothing is ever read, so let nothing pile up.
}

// A child of fork() may hold a copy of the fd, and a close alone would then tell the reader
// nothing.
Readers::Reader::~Reader() { shutdown(socket.get(), SHUT_RDWR); }

bool Readers::Reader::send_some(Time now) {
  const ssize_t count =
      send(socket.get(), answer->data() + sent, answer->size() - sent, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (count < 0) return errno == EAGAIN || errno == EINTR;
  sent += static_cast<std::size_t>(count);
  last_read = now;
  return sent < answer->size();
}

void Readers::add(int fd, const Answer& answer, Time now) {
  std::list<Reader> added;
  try {
    added.emplace_back(fd, answer, now);
  } catch (...) {
    close(fd);
    throw;
  }
  if (!added.front().send_some(now)) return;
  while (readers_.size() >= most_readers || old_bytes(answer) > most_old_bytes) {
    readers_.erase(std::ranges::min_element(readers_, {}, &Reader::last_read));
  }
  readers_.splice(readers_.end(), added);
}

void Readers::serve(Time now) {
  readers_.remove_if([&](Reader& reader) {
    return !reader.send_some(now) || now - reader.connected >= patience_;
  });
}

Time Readers::add_waits(std::vector<pollfd>& waits) const {
  for (const Reader& reader : readers_) waits.push_back({reader.socket.get(), POLLOUT, 0});
  return readers_.empty() ? Time::max() : deadline_after(readers_.front().connected, patience_);
}

std::size_t Readers::old_bytes(const Answer& newest) const {
  std::size_t bytes = 0;
  const std::string* counted = nullptr;
  for (const Reader& reader : readers_) {
    if (reader.answer == newest || reader.answer.get() == counted) continue;
    counted = reader.answer.get();
    bytes += counted->size();
  }
  return bytes;
}

}  // namespace cqrt::detail

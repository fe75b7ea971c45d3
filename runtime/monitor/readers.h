#pragma once

#include <poll.h>

#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "runtime/base/clock.h"
#include "runtime/base/owned_fd.h"

namespace cqrt::detail {

using Answer = std::shared_ptr<const std::string>;

/// The connections whose answer did not fit the socket's buffer. None is ever waited for: when they
/// hold too many fds or too much memory, the one that has read nothing for longest is dropped.
///
/// Thread: the server's.
class Readers {
 public:
  static constexpr std::size_t most_readers = 32;
  /// Of answers other than the newest.
  static constexpr std::size_t most_old_bytes = std::size_t{16} << 20U;

  /// `patience` is the time that a reader has for its whole answer.
  explicit Readers(Duration patience) : patience_(patience) {}

  /// Takes the connection, and sends what fits.
  void add(int fd, const Answer& answer, Time now);
  /// Sends more to those that have room, and drops those that are done, gone or late.
  void serve(Time now);

  /// Appends what to wait for, and returns until when.
  Time add_waits(std::vector<pollfd>& waits) const;

 private:
  struct Reader {
    Reader(int fd, Answer whole, Time now);
    ~Reader();

    /// Returns whether there is more to send later.
    bool send_some(Time now);

    OwnedFd socket;
    Answer answer;
    std::size_t sent = 0;
    Time connected;
    Time last_read;
  };

  [[nodiscard]] std::size_t old_bytes(const Answer& newest) const;

  Duration patience_;
  std::list<Reader> readers_;  // Oldest first, so those that share an answer are neighbours.
};

}  // namespace cqrt::detail

#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <unordered_set>

#include "sim/fabric/socket.h"
#include "sim/wire/inbox.h"
#include "sim/wire/ring.h"

namespace cqrt::sim {

struct LinkMemory {
  Ring requests;
  Ring answers;
};

/// What the socket of a link carries. Each side's first note brings its inbox, and the caller's
/// also brings the LinkMemory. Every later one is a ring of the bell.
struct Note {
  static constexpr std::uint32_t this_format = 1;

  std::uint32_t format = this_format;
  std::uint32_t slot = 0;  ///< The link's place in the sender's inbox.
};

/// One side of a connection between two contexts. It carries the requests of all the caller's QPs
/// one way, and their answers back. Packets go through shared memory. The socket wakes a peer that
/// is not polling, and shows when it has died.
///
/// Thread: every call needs the device's mutex.
class Link {
 public:
  /// The callee's side. It is not open until the caller's first note has been read.
  Link(Socket socket, std::uint32_t slot) : slot(slot), socket_(std::move(socket)) {}

  /// Makes it the caller's side, and opens it. Throws Error.
  void call(std::uint32_t callee_block, const detail::OwnedFd& inbox);

  [[nodiscard]] bool is_open() const { return memory_ != nullptr; }
  [[nodiscard]] const Socket& socket() const { return *socket_; }

  /// Returns false once the peer has ended, or has broken the protocol.
  bool read_notes(const detail::OwnedFd& inbox);

  /// Lets the peer see the packets that were appended.
  void publish() { has_news_ = out.publish() || has_news_; }
  /// Publishes, releases what was read, and tells the peer. If `urgent`, that cannot wait for the
  /// peer's next poll.
  void flush(bool urgent = false);

  /// Sends an answer that no request asked for, as soon as there is room.
  void volunteer(const AnswerPacket& answer);
  void append_volunteered();

  void close();

  const std::uint32_t slot;
  RingWriter out;
  RingReader in;

  // The caller's side alone has these.
  std::optional<std::uint32_t> block;
  std::unordered_set<std::uint32_t> qps;
  /// The QPs that take turns for room. If there are any, the peer will tell when it has made some.
  std::deque<std::uint32_t> waiting_qps;

 private:
  void greet(const Note& note, const Socket::Fds& fds, const detail::OwnedFd& inbox);

  std::optional<Socket> socket_;
  std::shared_ptr<LinkMemory> memory_;
  std::shared_ptr<Inbox> peer_inbox_;
  std::uint32_t peer_slot_ = 0;
  std::optional<std::uint64_t> rung_for_;
  bool has_news_ = false;
  std::deque<AnswerPacket> volunteered_;
};

}  // namespace cqrt::sim

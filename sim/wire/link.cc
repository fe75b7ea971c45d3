#include "sim/wire/link.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <utility>

#include "runtime/base/errors.h"
#include "sim/fabric/guarded.h"
#include "sim/wire/shared_memory.h"

namespace cqrt::sim {

void Link::call(std::uint32_t callee_block, const detail::OwnedFd& inbox) {
  const auto file = make_shared_file(sizeof(LinkMemory));
  memory_ = map_shared<LinkMemory>(*file);
  out = RingWriter(memory_->requests);
  in = RingReader(memory_->answers);
  block = callee_block;
  const int error =
      socket_->send(bytes_of(Note{.slot = slot}), std::array{inbox.get(), file->get()});
  // A callee that has just died is found out as it would be later.
  if (error != 0 && error != EPIPE && error != ECONNRESET) {
    throw detail::make_error(error, "sendmsg");
  }
}

void Link::greet(const Note& note, const Socket::Fds& fds, const detail::OwnedFd& inbox) {
  if (note.format != Note::this_format || note.slot >= Inbox::slots ||
      fds.size() != (block ? 1U : 2U)) {
    // The kernel drops the fds that a process has no room for.
    static_cast<void>(std::fputs(
        "cqrt sim: a peer is refused; raise `ulimit -n`, or give both the same cqrt\n", stderr));
    throw detail::make_error(EPROTO, "a peer's first note");
  }
  peer_inbox_ = map_shared<Inbox>(fds.front());
  peer_slot_ = note.slot;
  if (block) return;
  memory_ = map_shared<LinkMemory>(fds.back());
  out = RingWriter(memory_->answers);
  in = RingReader(memory_->requests);
  const int error = socket_->send(bytes_of(Note{.slot = slot}), std::array{inbox.get()});
  if (error != 0) throw detail::make_error(error, "sendmsg");
}

bool Link::read_notes(const detail::OwnedFd& inbox) {
  Socket::Arrival arrival{};
  const int error = guarded([&] {
    do {
      Note note;
      Socket::Fds fds;
      arrival = socket_->receive(room_of(note), fds);
      if (arrival == Socket::Arrival::message && !peer_inbox_) greet(note, fds, inbox);
    } while (arrival == Socket::Arrival::message);
    return 0;
  });
  return error == 0 && arrival == Socket::Arrival::nothing_yet;
}

void Link::flush(bool urgent) {
  if (in.broken()) return socket_->shut_down();
  publish();
  const bool made_room = in.release();
  if (!std::exchange(has_news_, false) && !made_room) return;
  if (peer_inbox_) {
    peer_inbox_->mark(peer_slot_);
    const std::uint64_t bell = peer_inbox_->bell;
    if ((bell & Inbox::polling) != 0 && !urgent) return;
    if (std::exchange(rung_for_, bell) == bell) return;
  }
  // This fails only if the peer is gone, or has many unread rings already.
  socket_->send(bytes_of(Note{}));
}

void Link::volunteer(const AnswerPacket& answer) {
  if (!is_open()) return;
  volunteered_.push_back(answer);
  append_volunteered();
  flush();
}

void Link::append_volunteered() {
  while (!volunteered_.empty() && out.has_room(footprint<AnswerPacket>(0))) {
    out.append(volunteered_.front());
    volunteered_.pop_front();
  }
}

void Link::close() {
  socket_.reset();
  memory_.reset();
  peer_inbox_.reset();
}

}  // namespace cqrt::sim

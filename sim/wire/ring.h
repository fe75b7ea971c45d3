#pragma once

// A ring of packets from one process to another. Each side keeps its own position, and checks
// whatever it reads from the shared memory, so no peer can lead it outside that.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "runtime/soft/spin_lock.h"
#include "sim/wire/packet.h"

namespace cqrt::sim {

using soft::cache_line;

/// What a packet takes in a ring.
template <typename Header>
constexpr std::size_t footprint(std::size_t payload) {
  return (sizeof(Header) + payload + cache_line - 1) / cache_line * cache_line;
}

/// Every access to its atomics is sequentially consistent. The writer sets `writer_waits` and then
/// loads `read`, and the reader stores `read` and then loads `writer_waits`, so one sees the other.
struct Ring {
  static constexpr std::size_t capacity = 256 * 1024;

  std::byte* at(std::uint64_t position) { return &bytes[position % capacity]; }

  alignas(cache_line) std::atomic<std::uint64_t> written;
  alignas(cache_line) std::atomic<std::uint64_t> read;
  std::atomic<std::uint32_t> writer_waits;
  /// A packet is never split: one that starts near the end runs on into the spare room.
  alignas(
      cache_line) std::array<std::byte, capacity + footprint<RequestPacket>(longest_part)> bytes;
};

class RingWriter {
 public:
  RingWriter() = default;
  explicit RingWriter(Ring& ring) : ring_(&ring) {}

  /// If not, the reader will tell when it has made some.
  bool has_room(std::size_t bytes) {
    if (fits(bytes)) return true;
    known_read_ = ring_->read;
    if (fits(bytes)) return true;
    ring_->writer_waits = 1;
    known_read_ = ring_->read;
    return fits(bytes);
  }

  /// Returns the place for the payload.
  template <typename Header>
  std::byte* append(const Header& header) {
    std::byte* const place = ring_->at(position_);
    std::memcpy(place, &header, sizeof header);
    position_ += footprint<Header>(header.size);
    return place + sizeof header;
  }

  /// Returns whether there was anything new.
  bool publish() {
    if (std::exchange(published_, position_) == position_) return false;
    ring_->written = position_;
    return true;
  }

 private:
  [[nodiscard]] bool fits(std::size_t bytes) const {
    return position_ - known_read_ <= Ring::capacity - bytes;
  }

  Ring* ring_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t known_read_ = 0;
};

class RingReader {
 public:
  RingReader() = default;
  explicit RingReader(Ring& ring) : ring_(&ring) {}

  /// Lets peek() see the packets that have been published by now.
  void fetch() { end_ = ring_->written; }

  /// Copies the next packet's header, and returns its payload. Null if there is none.
  template <typename Header>
  const std::byte* peek(Header& header) {
    const std::uint64_t unread = end_ - position_;
    if (unread == 0 || broken_) return nullptr;
    const std::byte* const place = ring_->at(position_);
    std::memcpy(&header, place, sizeof header);
    // Keeps the compiler from reading the shared bytes again in place of the checked copy.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    broken_ = unread > Ring::capacity || header.size > longest_part ||
              footprint<Header>(header.size) > unread;
    return broken_ ? nullptr : place + sizeof header;
  }

  template <typename Header>
  void pop(const Header& header) {
    position_ += footprint<Header>(header.size);
  }

  /// Gives the room of the popped packets back. Returns whether the writer waits for that.
  bool release() {
    if (std::exchange(released_, position_) == position_) return false;
    ring_->read = position_;
    return ring_->writer_waits != 0 && ring_->writer_waits.exchange(0) != 0;
  }

  /// Whether the writer has broken the format.
  [[nodiscard]] bool broken() const { return broken_; }

 private:
  Ring* ring_ = nullptr;
  std::uint64_t position_ = 0;
  std::uint64_t released_ = 0;
  std::uint64_t end_ = 0;
  bool broken_ = false;
};

}  // namespace cqrt::sim

#pragma once

// What the stats socket sends, once, to whoever connects.
//
//   header   "cqrtstat", then the version and the body's size, each 4 bytes, lowest first
//   number   7 bits a byte, lowest first; the top bit says that more follow
//   text     its size, then its bytes as the user gave them
//   list     its length, then its items
//   record   its size, then its fields in the order of wire.cc
//
// The body is one Snapshot record. A reader skips the fields that it does not know and leaves out
// those that are missing, so a field can be added at a record's end without a new version.

#include <cqrt/stats.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace cqrt::detail {

constexpr std::uint32_t wire_version = 1;
constexpr std::size_t wire_header_size = 16;

struct Snapshot {
  unsigned pid = 0;
  std::string program{};
  std::chrono::nanoseconds started{};  ///< On the monotonic clock. It tells runtimes apart.
  std::chrono::nanoseconds uptime{};
  Stats stats{};
};

std::string encode(const Snapshot& snapshot);

// These throw Error: EPROTONOSUPPORT for another version, EPROTO for anything else.

/// The size of the whole message that starts with these `wire_header_size` bytes.
std::size_t message_size(std::string_view header);
Snapshot decode(std::string_view message);

}  // namespace cqrt::detail

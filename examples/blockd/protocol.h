#pragma once

// What blockd and its clients say to each other. docs/blockd.md tells it in prose.

#include <bit>
#include <cstdint>

namespace blockd {

static_assert(std::endian::native == std::endian::little, "these structs are sent as they are");

constexpr std::uint64_t protocol_magic = 0x3130'646b'636f'6c62;  // "blockd01"
constexpr unsigned max_depth = 16;  ///< Requests that a client may have unanswered.
/// A receive is posted again only after its message was handled, and by then the peer may have sent
/// the next. The second set is there for that one.
constexpr unsigned receives_for_max_depth = 2 * max_depth;
constexpr std::uint32_t max_length = 64 * 1024;

/// The private data of a connection request.
struct Hello {
  std::uint64_t magic = protocol_magic;
};

/// The private data of the answer, whether it accepts or rejects.
struct Welcome {
  enum class Verdict : std::uint64_t { accepted, bad_hello, full, no_resources };

  std::uint64_t magic = protocol_magic;
  Verdict verdict = Verdict::accepted;
  std::uint64_t disk_size = 0;
};

enum class Command : std::uint32_t { read = 1, write = 2, flush = 3 };

struct Request {
  std::uint64_t tag = 0;  ///< Comes back in the reply.
  Command command{};
  std::uint32_t length = 0;
  std::uint64_t offset = 0;
  std::uint64_t address = 0;  ///< The client's buffer, which the daemon reads or writes.
  std::uint32_t rkey = 0;
  std::uint32_t reserved = 0;  ///< Zero.
};

enum class Status : std::uint64_t { ok, malformed, out_of_range, no_space, io_error };

struct Reply {
  std::uint64_t tag = 0;
  Status status = Status::ok;
};

static_assert(sizeof(Request) == 40 && sizeof(Reply) == 16 && sizeof(Welcome) == 24);

}  // namespace blockd

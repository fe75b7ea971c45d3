#pragma once

// What blockd and its clients say to each other. A client sends a Hello when it connects its RC QP,
// and gets a Welcome. It then sends Requests, and gets a Reply to each. Requests that are in flight
// together may be carried out in any order.
//
// A request that is too short, has a bad field or reaches beyond the disk gets `malformed` or
// `out_of_range`, and changes nothing. A message that is too long, or a buffer that the daemon
// cannot reach, ends the connection. So does a request that arrives while `max_depth` are being
// served and as many are waiting. No client gets a key that reaches another client's buffers.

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

/// For `read`, the daemon RDMA-writes the data to the client's buffer, and for `write` it
/// RDMA-reads that buffer. Both take 1 to `max_length` bytes at any offset. `flush` has a length
/// and an offset of zero, and makes every write that was answered before it durable.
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

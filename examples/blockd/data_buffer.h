#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "examples/blockd/protocol.h"
#include "examples/blockd/registered.h"

namespace blockd {

struct DataAndReply {
  std::array<std::byte, max_length> data;
  Reply reply;
};

/// The registered memory that the daemon needs to serve one request at a time.
class DataBuffer : public Registered<DataAndReply> {
 public:
  DataBuffer(const Pd& pd, unsigned access) : Registered(pd, access) { ++existing; }
  DataBuffer(const DataBuffer&) = delete;
  DataBuffer& operator=(const DataBuffer&) = delete;
  ~DataBuffer() { --existing; }

  /// How many exist in the process.
  [[nodiscard]] static std::size_t count() { return existing; }

 private:
  static inline std::atomic<std::size_t> existing = 0;
};

}  // namespace blockd

#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>

#include "examples/blockd/file.h"
#include "examples/blockd/protocol.h"

namespace blockd {

/// The file that is served. Its size is fixed when it is opened.
///
/// Thread: any. `carry_out` and `flush` block.
class Disk {
 public:
  /// Throws if the file is missing, empty or being served already.
  explicit Disk(const std::string& path);

  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Whether a request may be carried out. Every field comes from the network.
  [[nodiscard]] Status check(const Request& request) const;

  /// For a request that has passed `check`. Its data is at the start of `buffer`.
  [[nodiscard]] Status carry_out(const Request& request, std::span<std::byte, max_length> buffer);
  /// Makes the writes that have returned durable. Once it has failed, it always does.
  [[nodiscard]] Status flush();

 private:
  File file_;
  std::uint64_t size_ = 0;
  std::mutex flush_mutex_;
  bool flush_failed_ = false;
};

}  // namespace blockd

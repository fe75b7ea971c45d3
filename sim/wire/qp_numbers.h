#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/soft/device.h"
#include "sim/fabric/socket.h"

namespace cqrt::sim {

/// A context's share of the fabric's QP numbers. It claims them in blocks, by listening under each
/// block's name, so a number is all that a peer needs to find its QP.
class QpNumbers {
 public:
  static std::uint32_t block_of(std::uint32_t number) { return number / block_size; }
  static std::string name_of(std::uint32_t block) { return "qps/" + std::to_string(block); }

  /// Some numbers are kept spare, so that a free one is soon found and late reused.
  [[nodiscard]] bool have_room(const soft::Device& device) const {
    return device.qps.size() < blocks_.size() * block_size * 3 / 4;
  }
  /// Returns the index of the new block's listener. Throws Error.
  std::size_t claim_block();
  void give_up_last_block() { blocks_.pop_back(); }
  [[nodiscard]] const Socket& listener(std::size_t index) const { return blocks_[index].listener; }

  /// Needs room.
  std::uint32_t next_free(const soft::Device& device);

 private:
  static constexpr std::uint32_t block_size = 1U << 12U;
  /// A QP number has 24 bits, and block 0 has those that InfiniBand reserves.
  static constexpr std::uint32_t last_block = (1U << 24U) / block_size - 1;

  struct Block {
    std::uint32_t number;
    Socket listener;
  };

  std::vector<Block> blocks_;
  std::size_t next_ = 0;
};

}  // namespace cqrt::sim

#pragma once

#include <chrono>
#include <cstdint>

#include "examples/blockd/client.h"

namespace blockd {

struct Load {
  std::uint64_t offset = 0;  ///< With `length`, the part of the disk that it uses.
  std::uint64_t length = 0;
  std::uint32_t block_size = 0;
  unsigned depth = 0;
  unsigned write_percent = 0;
  std::chrono::seconds time{};
};

/// Keeps `depth` requests for random blocks in flight, and then prints the rate and the latency.
void run_load(Client& client, const Load& load);

}  // namespace blockd

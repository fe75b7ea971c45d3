#pragma once

#include <cstdint>
#include <string>

#include "examples/blockd/client.h"

namespace blockd {

// Both go through the local file in order, so it may be a pipe.

/// Writes the whole file at `offset`, and flushes.
void put(Client& client, const std::string& path, std::uint64_t offset);
void get(Client& client, const std::string& path, std::uint64_t offset, std::uint64_t length);

}  // namespace blockd

#pragma once

#include <chrono>

#include "cli/soak/server/server.h"

namespace cqrt::soak {

/// The reference for "every buffer is back". An SRQ counts a lost buffer as posted, so this fills
/// them all: it sends a message for each, and holds every one. It drops them after the server's
/// handle to the SRQ, which it takes.
///
/// For the driver, when the server has closed and holds no message.
void call_the_roll(Server& server, std::chrono::milliseconds patience);

}  // namespace cqrt::soak

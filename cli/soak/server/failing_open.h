#pragma once

#include "cli/soak/dice.h"
#include "cli/soak/server/server.h"

namespace cqrt::soak {

/// Opens an endpoint whose `create_qp` fails or throws, or that is too large for any CQ, and checks
/// that `open` throws the cause and runs none of its callbacks.
void open_in_vain(Server& server, Dice dice);

}  // namespace cqrt::soak

#pragma once

#include "cli/command.h"

namespace cqrt::cli {

Command sim_command();

}  // namespace cqrt::cli

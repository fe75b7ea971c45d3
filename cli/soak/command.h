#pragma once

#include "cli/command.h"

namespace cqrt::cli {

Command soak_command();

}  // namespace cqrt::cli

#pragma once

#include "cli/command.h"

namespace cqrt::cli {

Command top_command();

}  // namespace cqrt::cli

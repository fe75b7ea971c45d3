#pragma once

// What a process can tell of `cqrt sim`, whose device is not in sysfs.

#include <optional>
#include <string_view>

#include "affinity/topology.h"

struct ibv_context;

namespace cqrt::affinity {

/// Whether the libibverbs of this process is that of `cqrt sim`.
bool is_under_sim();

/// Under `cqrt sim`, the provider that the context imitates, which is empty for the plain device.
std::optional<std::string_view> provider_under_sim(ibv_context* context);

/// The only device there.
Adapter sim_adapter();

}  // namespace cqrt::affinity

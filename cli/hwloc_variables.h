#pragma once

namespace cqrt::cli {

/// Unsets hwloc's variables, which speak of this machine and would change how another's description
/// is read: its allowed CPUs, its devices' nodes or its kinds of core.
///
/// Thread: only while the process has no other.
void forget_hwloc_variables();

}  // namespace cqrt::cli

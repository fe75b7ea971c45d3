#pragma once

// The one port of sim0. Every process on a fabric sees the same one, as if they shared an adapter.

#include <infiniband/verbs.h>

#include <cstdint>

namespace cqrt::sim {

inline constexpr std::uint8_t port_number = 1;
inline constexpr std::uint16_t port_lid = 1;
inline constexpr std::uint16_t port_pkey = 0xffff;
inline constexpr ibv_mtu port_mtu = IBV_MTU_4096;
/// Link-local, with a GUID from the locally administered range.
inline constexpr ibv_gid port_gid{
    .raw = {0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 'c', 'q', 'r', 't', 0, 0, 1}};

}  // namespace cqrt::sim

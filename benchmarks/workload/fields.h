#pragma once

// The fields of a completion, whether it is a copy or is read in place, so that one handler serves
// both. An entry in place has a method for each field, as cqrt::Entry does.

#include <infiniband/verbs.h>

#include <cstdint>

namespace cqrt::bench {

inline std::uint64_t wr_id_of(const ibv_wc& copy) { return copy.wr_id; }
inline ibv_wc_status status_of(const ibv_wc& copy) { return copy.status; }
inline std::uint32_t byte_len_of(const ibv_wc& copy) { return copy.byte_len; }
inline std::uint32_t imm_data_of(const ibv_wc& copy) { return copy.imm_data; }

std::uint64_t wr_id_of(const auto& entry) { return entry.wr_id(); }
ibv_wc_status status_of(const auto& entry) { return entry.status(); }
std::uint32_t byte_len_of(const auto& entry) { return entry.byte_len(); }
std::uint32_t imm_data_of(const auto& entry) { return entry.imm_data(); }

}  // namespace cqrt::bench

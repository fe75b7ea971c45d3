#pragma once

// What the wr_id of an endpoint's request says. It is an address, with a tag in the low bits that
// its alignment leaves free, since a failed entry has no opcode.

#include <cqrt/operation.h>

#include <cstdint>

namespace cqrt::detail {

enum class Tag : std::uint64_t {
  send,  ///< The address is an Operation's, as for the next two. Adopted QPs use no other tag.
  receive,
  closer,   ///< An empty request, which gives a list that was cut short a signalled end.
  message,  ///< The address is a receive buffer's.
};

inline constexpr std::uint64_t tag_mask = 3;
static_assert(alignof(Operation) > tag_mask);

inline std::uint64_t make_wr_id(std::uint64_t address, Tag tag) {
  return address | static_cast<std::uint64_t>(tag);
}
inline std::uint64_t make_wr_id(const void* object, Tag tag) {
  return make_wr_id(reinterpret_cast<std::uintptr_t>(object), tag);
}
inline Tag tag_of(std::uint64_t wr_id) { return static_cast<Tag>(wr_id & tag_mask); }
inline std::uint64_t address_of(std::uint64_t wr_id) { return wr_id & ~tag_mask; }
/// The address of its Operation. Both kinds of request begin with the wr_id.
inline std::uint64_t address_of(const Posting& posting) { return address_of(posting.send.wr_id); }

}  // namespace cqrt::detail

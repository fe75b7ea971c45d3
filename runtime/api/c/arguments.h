#pragma once

// Reading and writing what a C caller passes, who may have been built against any version of the
// header. These throw for `guarded` to catch.

#include <cqrt/cqrt_c.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <type_traits>

#include "runtime/api/c/failure.h"

namespace cqrt::detail::c {

void read_sized(const void* theirs, void* ours, std::size_t our_size, const char* name);
void write_sized(const void* ours, std::size_t our_size, void* theirs, const char* name);

/// Fields that an older caller lacks are zero, as all are for null. A newer caller must have left
/// zero those that we lack, or the call fails with E2BIG.
template <typename Struct>
Struct read_struct(const Struct* theirs, const char* name) {
  static_assert(std::has_unique_object_representations_v<Struct> || sizeof(void*) < 8,
                "a later field could land in padding, which an older caller need not zero");
  Struct ours{};
  if (theirs != nullptr) read_sized(theirs, &ours, sizeof(ours), name);
  return ours;
}

/// Fills the fields that the caller has, with zero for those that we lack.
template <typename Struct>
int write_struct(const Struct& ours, Struct* theirs, const char* name) {
  write_sized(&ours, sizeof(ours), required(theirs, name), name);
  return 0;
}

/// Returns `value`, or refuses one above `most`.
std::uint64_t at_most(std::uint64_t value, std::uint64_t most, const char* name);

/// Returns `index`, or refuses one that is not below `count`.
std::size_t index_below(std::size_t index, std::size_t count, const char* name);

/// Fails with E2BIG for a flag that is not among the `known`.
void check_flags(std::uint64_t flags, std::uint64_t known);

inline std::optional<unsigned> read_unsigned(const cqrt_optional& field, const char* name) {
  if (field.is_set == 0) return std::nullopt;
  return static_cast<unsigned>(at_most(field.value, std::numeric_limits<unsigned>::max(), name));
}

inline std::chrono::nanoseconds read_timeout(std::int64_t timeout_ns) {
  return timeout_ns < 0 ? std::chrono::nanoseconds::max() : std::chrono::nanoseconds(timeout_ns);
}

inline std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

/// Stores what `make` returns, or null if it throws.
template <typename Handle, typename Make>
int make_handle(const char* call, Handle** out, const char* name, const Make& make) noexcept {
  return guarded(call, [&] {
    *required(out, name) = nullptr;
    *out = make();
    return 0;
  });
}

}  // namespace cqrt::detail::c

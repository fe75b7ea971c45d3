#include "runtime/api/c/arguments.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "runtime/base/errors.h"

namespace cqrt::detail::c {
namespace {

/// Beyond this a size is taken for garbage, and not followed.
constexpr std::size_t largest_struct = 4096;

std::size_t size_of(const void* theirs, const char* name) {
  std::size_t size = 0;
  std::memcpy(&size, theirs, sizeof(size));
  // The sizeof a pointer would leave out every field.
  if (size <= sizeof(void*) || size > largest_struct || size % sizeof(size) != 0) {
    refuse(std::string("`") + name + "->struct_size` is " + std::to_string(size) +
           "; set it to the sizeof the struct");
  }
  return size;
}

Error too_new(const std::string& what) {
  return make_error(E2BIG, what + " that cqrt " + cqrt_version() +
                               " does not have; leave it zero, or install a newer cqrt");
}

}  // namespace

void read_sized(const void* theirs, void* ours, std::size_t our_size, const char* name) {
  const std::size_t size = size_of(theirs, name);
  const auto* const bytes = static_cast<const unsigned char*>(theirs);
  for (std::size_t offset = our_size; offset < size; ++offset) {
    if (bytes[offset] == 0) continue;
    throw too_new(std::string("`") + name + "` sets a field, at byte " + std::to_string(offset) +
                  ",");
  }
  std::memcpy(ours, theirs, std::min(size, our_size));
}

void write_sized(const void* ours, std::size_t our_size, void* theirs, const char* name) {
  const std::size_t size = size_of(theirs, name);
  std::memset(theirs, 0, size);
  std::memcpy(theirs, ours, std::min(size, our_size));
  std::memcpy(theirs, &size, sizeof(size));
}

std::uint64_t at_most(std::uint64_t value, std::uint64_t most, const char* name) {
  if (value <= most) return value;
  refuse(std::string("`") + name + "` is " + std::to_string(static_cast<std::int64_t>(value)) +
         "; use 0 to " + std::to_string(most));
}

std::size_t index_below(std::size_t index, std::size_t count, const char* name) {
  if (index < count) return index;
  refuse(std::string("`") + name + "` is " + std::to_string(index) + ", but there are only " +
         std::to_string(count) + "; they count from 0");
}

void check_flags(std::uint64_t flags, std::uint64_t known) {
  if ((flags & ~known) == 0) return;
  throw too_new("`flags` sets a bit, in " + std::to_string(flags & ~known) + ",");
}

}  // namespace cqrt::detail::c

#define TEXT_OF(number) #number
#define DOTTED(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)

const char* cqrt_version() {
  return DOTTED(CQRT_VERSION_MAJOR, CQRT_VERSION_MINOR, CQRT_VERSION_PATCH);
}

#pragma once

// The providers that a software device can imitate.

#include <cqrt/testing.h>

#include <string_view>
#include <vector>

namespace cqrt::soft {

struct Profile {
  testing::SoftOptions options;  ///< `provider` is its name, in static storage.
};

/// The empty name gives the plain device. Throws Error for one that is unknown.
const Profile& find_profile(std::string_view name);

/// Every name but the empty one.
std::vector<std::string_view> profile_names();

}  // namespace cqrt::soft

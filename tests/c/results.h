#pragma once

// Checks on what the C API's calls return.

#include <cqrt/cqrt_c.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstring>

#define ASSERT_OK(call) ASSERT_EQ(call, 0) << cqrt_last_error()
#define EXPECT_OK(call) EXPECT_EQ(call, 0) << cqrt_last_error()

namespace cqrt::test {

inline constexpr std::int64_t hour_ns = 3'600'000'000'000;

inline ::testing::AssertionResult fails(int result, int error, const char* text) {
  if (result == -error && std::strstr(cqrt_last_error(), text) != nullptr) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "got " << result << ": " << cqrt_last_error();
}

}  // namespace cqrt::test

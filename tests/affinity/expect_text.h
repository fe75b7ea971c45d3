#pragma once

#include <gtest/gtest.h>

#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>

namespace cqrt::test {

inline ::testing::AssertionResult mentions(const std::string& text,
                                           std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (text.find(part) == std::string::npos) {
      return ::testing::AssertionFailure() << '"' << part << "\" is not in:\n" << text;
    }
  }
  return ::testing::AssertionSuccess() << text;
}

/// The text of what `action` throws; empty if it does not.
template <typename Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return {};
}

inline std::string repeat(const std::string& text, unsigned times) {
  std::string result;
  for (; times > 0; --times) result += text;
  return result;
}

}  // namespace cqrt::test

#pragma once

#include <chrono>
#include <string>

namespace cqrt::top {

/// Three digits and a suffix: "0", "0.5", "950", "12.3k", "4.56M".
std::string short_count(double count);

/// "850ns", "12.3us", "4.56s", "5m07s", "3h20m", "12d04h".
std::string short_time(std::chrono::nanoseconds time);

std::string percent(double share);

}  // namespace cqrt::top

#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

namespace cqrt::soak {

/// Random choices that are the same for a seed under every standard library (SplitMix64).
///
/// Thread: one at a time.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : state_(seed) {}

  std::uint64_t roll() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31U);
  }

  unsigned below(std::uint64_t limit) {
    return static_cast<unsigned>((roll() >> 32U) * limit >> 32U);
  }
  bool one_in(unsigned cases) { return below(cases) == 0; }
  /// From 1 to `most`, with each order of magnitude about as likely as the next.
  unsigned size_up_to(unsigned most) { return 1 + below(most >> below(std::bit_width(most))); }

  template <typename Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

 private:
  std::uint64_t state_;
};

}  // namespace cqrt::soak

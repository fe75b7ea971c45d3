#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cli/soak/dice.h"

namespace cqrt::soak {

/// Who posts a request. The posts of one lane follow each other, and those of different lanes race.
enum class Lane : std::uint8_t {
  callbacks,  ///< Those of the endpoint's own queue.
  partner,    ///< The callbacks of the endpoint that it is connected to, on any queue.
  driver,
  helper,  ///< A second thread of the episode.
};
inline constexpr unsigned lane_count = 4;

using Payload = std::array<std::uint64_t, 6>;

/// What a buffer holds while the device has no business with it.
inline constexpr std::uint64_t poison = 0xDEAD'DEAD'DEAD'DEADU;

inline bool is_poisoned(const Payload& buffer) {
  return std::ranges::all_of(buffer, [](std::uint64_t word) { return word == poison; });
}

/// Names a request. All of its bytes follow from this, so whoever gets them can check them.
struct Stamp {
  static constexpr unsigned number_bits = 22;
  static constexpr unsigned sender_shift = number_bits + 2;

  static Stamp of(std::uint64_t sender, Lane lane, std::uint32_t number) {
    return {sender << sender_shift | static_cast<std::uint64_t>(lane) << number_bits | number};
  }

  [[nodiscard]] Lane lane() const { return static_cast<Lane>((bits >> number_bits) % lane_count); }
  [[nodiscard]] std::uint32_t number() const { return bits % (1U << number_bits); }
  /// It has room for the last 8 bits of the sender.
  [[nodiscard]] std::uint32_t immediate() const { return static_cast<std::uint32_t>(bits); }
  [[nodiscard]] unsigned words() const { return 1 + Dice(bits).below(Payload().size()); }

  /// The stamp comes first, and poison follows the last word.
  [[nodiscard]] Payload payload() const {
    Payload all{};
    all.fill(poison);
    std::generate_n(all.begin(), words(), [dice = Dice(bits)]() mutable { return dice.roll(); });
    all.front() = bits;
    return all;
  }

  std::uint64_t bits = 0;
};

}  // namespace cqrt::soak

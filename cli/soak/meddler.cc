#include "cli/soak/meddler.h"

#include <chrono>
#include <exception>
#include <string>
#include <utility>

namespace cqrt::soak {
namespace {

using std::chrono::microseconds;

Config with_random_settings(Config config, Dice& dice) {
  // Mostly the first one, so that each round still tries its own.
  if (dice.one_in(3)) {
    config.wait = dice.pick({WaitMode::adaptive, WaitMode::event, WaitMode::busy});
  }
  config.max_spin = microseconds(dice.pick({0, 5, 20, 50}));
  config.budget = dice.pick({1, 16, 64, 256});
  config.ack_batch = dice.pick({1, 3, 64});
  if (dice.one_in(4)) config.moderation = Moderation{.count = 8, .period = microseconds(16)};
  config.log_level = dice.pick({LogLevel::debug, LogLevel::warning, LogLevel::off});
  config.stall_limit = microseconds(dice.pick({0, 4000, 1'000'000}));
  config.slow_limit = microseconds(dice.pick({0, 50, 10'000}));
  return config;
}

}  // namespace

Meddler::Meddler(Runtime& runtime, Config config, Dice dice, Tally& tally)
    : thread_(
          [&runtime, first = std::move(config), dice, &tally](const std::stop_token& stop) mutable {
            try {
              do {
                const Config next = with_random_settings(first, dice);
                runtime.reconfigure(next);
                tally.add(Count::reconfigurations);
                if (runtime.stats().slow_limit != next.slow_limit) {
                  tally.violation(Count::other_violations, "a new slow_limit was not taken");
                }
                std::this_thread::sleep_for(microseconds(dice.pick({0, 1000, 10'000, 25'000})));
              } while (!stop.stop_requested());
            } catch (const std::exception& error) {
              tally.violation(Count::other_violations, std::string("reconfigure: ") + error.what());
            }
          }) {}

}  // namespace cqrt::soak

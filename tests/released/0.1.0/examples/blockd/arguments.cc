#include "examples/blockd/arguments.h"

#include <cqrt/error.h>
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <stdexcept>
#include <string_view>

namespace blockd {

Arguments::Arguments(int argc, char** argv, std::initializer_list<const char*> options) {
  std::vector<option> known{{"help", no_argument, nullptr, 0}};
  for (const char* name : options) known.push_back({name, required_argument, nullptr, 0});
  known.push_back({});

  int index = 0;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
  for (int found = 0; (found = getopt_long(argc, argv, "", known.data(), &index)) != -1;) {
    if (found != 0) throw std::invalid_argument("--help lists the options");
    values_[known[index].name] = optarg != nullptr ? optarg : "";
  }
  words_.assign(argv + optind, argv + argc);
}

std::optional<std::string> Arguments::text(const std::string& option) const {
  const auto found = values_.find(option);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

std::uint64_t Arguments::number(const std::string& option, std::uint64_t fallback,
                                std::uint64_t lowest, std::uint64_t highest) const {
  const std::optional<std::string> given = text(option);
  return given ? parse_number("--" + option, *given, lowest, highest) : fallback;
}

void Arguments::allow_only(std::initializer_list<const char*> options) const {
  for (const auto& given : values_) {
    if (std::find(options.begin(), options.end(), given.first) == options.end()) {
      throw std::invalid_argument("--" + given.first + " does not apply here; see --help");
    }
  }
}

std::uint64_t parse_number(const std::string& what, const std::string& text, std::uint64_t lowest,
                           std::uint64_t highest) {
  std::string_view digits = text;
  unsigned shift = 0;
  if (const std::size_t unit = std::string_view("KMGT").find(text.empty() ? ' ' : text.back());
      unit != std::string_view::npos) {
    shift = 10 * (unit + 1);
    digits.remove_suffix(1);
  }
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end() || value > highest >> shift ||
      value << shift < lowest) {
    throw std::invalid_argument(what + " is '" + text + "'; use a number from " +
                                std::to_string(lowest) + " to " + std::to_string(highest));
  }
  return value << shift;
}

int run_program(const char* name, void (*program)(int, char**), int argc, char** argv) {
  try {
    program(argc, argv);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << name << ": " << error.what() << '\n';
    const auto* const ours = dynamic_cast<const cqrt::Error*>(&error);
    const bool bad_config = ours != nullptr && ours->code() == std::errc::invalid_argument;
    return bad_config || dynamic_cast<const std::invalid_argument*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace blockd

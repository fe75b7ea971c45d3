#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace blockd {

/// A command line whose options all take a value. Mistakes throw std::invalid_argument.
class Arguments {
 public:
  Arguments(int argc, char** argv, std::initializer_list<const char*> options);

  [[nodiscard]] const std::vector<std::string>& words() const { return words_; }
  [[nodiscard]] bool wants_help() const { return values_.contains("help"); }
  [[nodiscard]] std::optional<std::string> text(const std::string& option) const;
  [[nodiscard]] std::uint64_t number(const std::string& option, std::uint64_t fallback,
                                     std::uint64_t lowest, std::uint64_t highest) const;
  /// Refuses any other option that was given.
  void allow_only(std::initializer_list<const char*> options) const;

 private:
  std::vector<std::string> words_;
  std::map<std::string, std::string> values_;
};

/// A decimal number, which may end in K, M, G or T for a power of 1024.
std::uint64_t parse_number(const std::string& what, const std::string& text, std::uint64_t lowest,
                           std::uint64_t highest);

/// Runs a program. What it throws is printed, and gives the status 2 for bad usage and else 1.
int run_program(const char* name, void (*program)(int, char**), int argc, char** argv);

}  // namespace blockd

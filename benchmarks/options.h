#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace cqrt::bench {

/// The arguments of `cqrt bench`, which its --help explains.
struct Options {
  std::vector<std::string> scenarios{};  ///< None: the tour.
  std::vector<std::string> cases{};
  std::vector<std::string> subjects{};
  std::string device{};
  std::optional<unsigned> gid_index{};
  std::string config_file{};
  std::string config_section{};
  std::optional<double> seconds{};
  std::optional<unsigned> repeats{};
  unsigned seed = 1;
  bool json = false;
  bool check = false;
  bool read_stats = false;
  std::string report_file{};
  std::string plots_folder{};
  /// How long nothing may arrive before what is missing counts as lost.
  std::chrono::nanoseconds patience = std::chrono::seconds(10);
};

/// The names that `scenarios` and `subjects` may hold, separated by commas.
std::string list_scenarios();
std::string list_subjects();

}  // namespace cqrt::bench

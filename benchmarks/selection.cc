#include "benchmarks/selection.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "runtime/base/text.h"

namespace cqrt::bench {
namespace {

using detail::quote;
using Kind = Parameter::Kind;
using Names = std::vector<std::string>;

struct Unit {
  std::string_view name;
  std::uint64_t nanoseconds;
};
constexpr std::array<Unit, 4> units{
    {{"s", 1'000'000'000}, {"ms", 1'000'000}, {"us", 1000}, {"ns", 1}}};

bool contains(const Names& names, const std::string& name) {
  return std::count(names.begin(), names.end(), name) > 0;
}

void add_once(Names& names, const std::string& name) {
  if (!contains(names, name)) names.push_back(name);
}

std::string list(const Names& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text;
}

Names scenario_names() {
  Names names;
  for (const Scenario& scenario : all_scenarios()) names.push_back(scenario.name);
  return names;
}

Names subject_names() {
  Names names;
  for (const Scenario& scenario : all_scenarios()) {
    for (const std::string& subject : scenario.subjects) add_once(names, subject);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string spell(const Parameter& parameter, std::uint64_t value) {
  if (parameter.kind == Kind::time && value != 0) {
    for (const Unit& unit : units) {
      if (value % unit.nanoseconds != 0) continue;
      return std::to_string(value / unit.nanoseconds).append(unit.name);
    }
  }
  return std::to_string(value);
}

std::optional<std::uint64_t> read_value(const Parameter& parameter, std::string_view text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  const std::string_view suffix = text.substr(end - text.data());
  if (suffix.empty() && (parameter.kind != Kind::time || number == 0)) return number;
  for (const Unit& unit : units) {
    if (parameter.kind == Kind::time && suffix == unit.name) return number * unit.nanoseconds;
  }
  return std::nullopt;
}

Case case_of(const Parameter& parameter, std::uint64_t value) {
  return {parameter.key + "=" + spell(parameter, value), value};
}

/// Empty if `text` is not about this scenario.
std::optional<Case> read_case(const Scenario& scenario, const std::string& text) {
  const Parameter& parameter = scenario.parameter;
  if (text.find('=') == std::string::npos && contains(scenario.cases, text)) return Case{text};
  if (parameter.kind == Kind::word || !text.starts_with(parameter.key + "=")) return std::nullopt;
  const auto value = read_value(parameter, std::string_view(text).substr(parameter.key.size() + 1));
  if (!value || *value < parameter.min || *value > parameter.max) {
    throw std::invalid_argument(
        "bad case " + quote(text) + ": " + parameter.key + " is a whole number" +
        (parameter.kind == Kind::time ? " of ns, us, ms or s" : "") + " from " +
        spell(parameter, parameter.min) + " to " + spell(parameter, parameter.max));
  }
  return case_of(parameter, *value);
}

void add_once(std::vector<Case>& cases, const Case& added) {
  const auto same = [&added](const Case& other) { return other.name == added.name; };
  if (std::none_of(cases.begin(), cases.end(), same)) cases.push_back(added);
}

std::vector<Case> usual_cases(const Scenario& scenario, std::size_t max_cores, bool few_queues) {
  constexpr std::uint64_t few = 64;
  const Parameter& parameter = scenario.parameter;
  std::vector<Case> cases;
  for (const std::string& text : scenario.cases) {
    const Case usual = read_case(scenario, text).value();
    const bool too_many = few_queues && parameter.kind == Kind::queues && usual.value > few;
    add_once(cases, too_many ? case_of(parameter, few) : usual);
  }
  if (parameter.kind == Kind::cores) {
    for (std::size_t cores = 1; cores < 2 * max_cores; cores *= 2) {
      add_once(cases, case_of(parameter, std::min(cores, max_cores)));
    }
  }
  return cases;
}

std::vector<Choice> choose_scenarios(const Names& wanted) {
  const std::vector<Scenario>& all = all_scenarios();
  const Names known = scenario_names();
  Names names;
  for (const std::string& name : wanted.empty() ? known : wanted) add_once(names, name);

  std::vector<Choice> choices;
  for (const std::string& name : names) {
    const auto found = std::find(known.begin(), known.end(), name);
    if (found == known.end()) {
      throw std::invalid_argument("unknown scenario " + quote(name) + "; the scenarios are " +
                                  list(known));
    }
    choices.push_back({.scenario = &all[found - known.begin()]});
  }
  return choices;
}

void choose_case(const std::string& text, std::vector<Choice>& choices) {
  bool fits = false;
  Names usual;
  for (Choice& choice : choices) {
    for (const std::string& name : choice.scenario->cases) add_once(usual, name);
    if (const std::optional<Case> found = read_case(*choice.scenario, text)) {
      add_once(choice.cases, *found);
      fits = true;
    }
  }
  if (!fits) {
    throw std::invalid_argument("no chosen scenario has a case " + quote(text) + "; try " +
                                list(usual));
  }
}

void choose_subjects(const Options& options, Selection& selection) {
  const Names known = subject_names();
  for (const std::string& subject : options.subjects) {
    if (contains(known, subject)) continue;
    throw std::invalid_argument("unknown subject " + quote(subject) + "; the subjects are " +
                                list(known));
  }

  Names chosen;
  for (Choice& choice : selection.choices) {
    for (const std::string& subject : choice.scenario->subjects) {
      if (!options.subjects.empty() && !contains(options.subjects, subject)) continue;
      choice.subjects.push_back(subject);
      chosen.push_back(subject);
    }
    if (choice.subjects.empty() && !options.scenarios.empty()) {
      throw std::invalid_argument("--subjects leaves nothing of the scenario " +
                                  choice.scenario->name + ", whose subjects are " +
                                  list(choice.scenario->subjects));
    }
  }
  if (chosen.empty()) {
    throw std::invalid_argument("no scenario has both these cases and these subjects");
  }
  std::erase_if(selection.choices, [](const Choice& choice) { return choice.subjects.empty(); });
  for (const std::string& subject : options.subjects) {
    if (contains(chosen, subject)) continue;
    add_once(selection.warnings, "no chosen scenario has the subject " + subject);
  }
}

}  // namespace

std::string list_scenarios() { return list(scenario_names()); }

std::string list_subjects() { return list(subject_names()); }

Selection select(const Options& options, std::size_t max_cores, bool real_device) {
  const bool tour = options.scenarios.empty();
  Selection selection{.choices = choose_scenarios(options.scenarios),
                      .seconds = options.seconds.value_or(tour ? 0.12 : 0.5),
                      .repeats = options.repeats.value_or(tour ? 3 : 5)};
  const bool seconds_in_range = selection.seconds >= 0.001 && selection.seconds <= 3600;
  if (!seconds_in_range) throw std::invalid_argument("--seconds must be from 0.001 to 3600");
  if (selection.repeats < 1 || selection.repeats > 1000) {
    throw std::invalid_argument("--repeats must be from 1 to 1000");
  }

  for (const std::string& text : options.cases) choose_case(text, selection.choices);
  if (tour && !options.cases.empty()) {
    std::erase_if(selection.choices, [](const Choice& choice) { return choice.cases.empty(); });
  }
  for (Choice& choice : selection.choices) {
    if (choice.cases.empty()) {
      choice.cases = usual_cases(*choice.scenario, max_cores, tour && real_device);
    }
  }
  choose_subjects(options, selection);
  return selection;
}

}  // namespace cqrt::bench

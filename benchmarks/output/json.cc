#include "benchmarks/output/json.h"

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <ostream>

namespace cqrt::bench {
namespace {

using Json = nlohmann::ordered_json;

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

/// A count stays whole even as the median of an even number of repeats.
Json number(const std::string& name, double value) {
  const bool count = name == figure::completions || name == figure::events ||
                     name == figure::ack_calls || name == figure::samples ||
                     name == figure::snapshots || name == figure::moves ||
                     name == figure::allocations || name == figure::in_place;
  return count ? Json(static_cast<std::int64_t>(std::llround(value))) : Json(value);
}

Json names_of(const Section& section, const Result& result) {
  Json object;
  object["scenario"] = section.scenario;
  object["case"] = result.case_name;
  object["subject"] = result.subject;
  return object;
}

Json measured(const Section& section, const Result& result) {
  Json object = names_of(section, result);
  for (const char* name :
       {figure::mpps, figure::p50_us, figure::p99_us, figure::p999_us, figure::cpu_percent,
        figure::completions, figure::events, figure::ack_calls}) {
    object[name] = nullptr;
  }
  object["lost"] = result.faults.lost;
  object["duplicated"] = result.faults.duplicated;
  object["failed"] = result.faults.failed;
  object["error"] = text_or_null(result.faults.first_failure);

  Json spread = Json::object();
  for (const auto& [name, summary] : result.figures) {
    object[name] = number(name, summary.median);
    const std::optional<double> percent = summary.spread_percent();
    Json& range = spread[name];
    range["min"] = number(name, summary.min);
    range["max"] = number(name, summary.max);
    range["percent"] = percent ? Json(*percent) : Json();
  }
  object["spread"] = std::move(spread);
  object["notes"] = result.notes;
  return object;
}

const char* name_of(Finding finding) {
  if (finding == Finding::missed) return "missed";
  return finding == Finding::held ? "held" : "unclear";
}

Json judged(const Verdict& target) {
  Json object;
  object["scenario"] = target.scenario;
  object["case"] = target.case_name;
  object["measure"] = target.measure;
  object["value"] = target.value;
  object["relation"] = target.at_most ? "<=" : ">=";
  object["bound"] = target.bound;
  object["held"] = target.held();
  object["low"] = target.interval.low;  // An infinite end is written as null.
  object["high"] = target.interval.high;
  object["result"] = name_of(target.finding());
  return object;
}

}  // namespace

void print_json(const Report& report, std::ostream& out) {
  Json object;
  object["device"] = report.device;
  object["device_note"] = text_or_null(report.device_note);
  object["machine"] = report.machine;
  object["seconds"] = report.seconds;
  object["repeats"] = report.repeats;
  object["seed"] = report.seed;
  for (const char* list : {"results", "skipped", "targets"}) object[list] = Json::array();
  for (const Section& section : report.sections) {
    for (const Result& result : section.results) {
      if (result.skipped.empty()) {
        object["results"].push_back(measured(section, result));
      } else {
        object["skipped"].emplace_back(names_of(section, result))["reason"] = result.skipped;
      }
    }
  }
  for (const Verdict& target : report.targets) object["targets"].push_back(judged(target));
  out << object.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) << '\n';
}

}  // namespace cqrt::bench

// The JSON of `cqrt bench`. Its fields are a promised format: add to them, and change none.
//
//   device, device_note             The device's name, and the caveat on its figures or null.
//   machine                         The processor and the CPUs in use.
//   seconds, repeats, seed          The options in effect.
//   results                         An object for each case and subject that ran.
//   skipped                         `scenario`, `case`, `subject` and `reason` for each that did
//                                   not.
//   targets                         `scenario`, `case`, `measure`, `value`, `relation` (<= or >=)
//                                   and `bound`. `low` and `high` are the ends of the interval, or
//                                   null where one is not finite. `result` is held, unclear or
//                                   missed. `held` says only whether `value` is on the right side
//                                   of the bound.
//
// Every result has these. A figure is the median of the repeats, or null if it does not apply.
//
//   scenario, case, subject         What ran.
//   mpps                            Million messages a second. In `forkjoin` a message is a chunk
//                                   of 1 MiB, and in `rpc` a request with its reply.
//   p50_us, p99_us, p999_us         Latency percentiles, exact to 0.4%. In `acks` they are one way.
//                                   In `fair` they are the open loop's, while `mpps` is the
//                                   stream's.
//   cpu_percent                     The subject's CPU use, where 100 is one CPU. It leaves out the
//                                   harness's thread, and so the calls of `create_queue` in
//                                   `churn`.
//   completions, events, ack_calls  Counts of one measurement, with its warm-up and drain. In `ops`
//                                   and `rpc`, `completions` counts requests and not CQ entries.
//   lost, duplicated, failed        Faults, summed over the repeats. A request is lost if it is
//                                   still missing after 10 s without progress.
//   error                           The text of the first failure.
//   spread                          For each figure `min`, `max`, and `percent`, which is their
//                                   difference as a share of the median.
//   notes                           Sentences that qualify the figures.
//
// Some have more, in the scenarios that are named:
//
//   samples                         How many messages the percentiles are computed from.
//   generator_late_p99_us           Open loops: how long after its due time a message was posted.
//                                   It is part of the latency.
//   snapshots                       With --read-stats: how many snapshots of the statistics were
//                                   read.
//   in_place                        entries: 1 if the completions were read in place, and 0 for
//                                   copies.
//   reached_ms                      skew: from the start of the load to the end of the first 2 ms
//                                   at 0.36 million completions a second, or null for never. Even
//                                   the best placement takes about 2 ms.
//   moves                           skew: how often a queue changed cores, until the measurement
//                                   ended.
//   trips_per_cpu_second            crowded: messages for each second of the subject's CPU time.
//   posts_per_request               ops, rpc: calls of ibv_post_send, with the warm-up and drain.
//                                   In `rpc` they are the server's.
//   entries_per_request             The same for CQ entries. In `rpc`, one of them is the receive.
//   allocations                     ops, rpc: all calls of `operator new` on the serving thread in
//                                   one measurement, after the warm-up. A sanitizer's build counts
//                                   none.
//   clients_idle_percent            rpc: the share of the time in which the clients waited. If it
//                                   is near zero, they may have held the server back.
//   queues_per_second               churn: queues opened, used and closed, with their QPs.
//   bytes_per_queue                 memory: cqrt's own, without what bare CQs take.
//   open_us_per_queue               memory: the time to open one queue.
//   open_seconds                    memory: the time to open them all.
//   bytes_per_endpoint              endpoints: cqrt's own, once each has sent and received a
//                                   message. It leaves out the buffers and what bare QPs and CQs
//                                   take, and includes a share of cqrt's queues and of the buffers'
//                                   registration.
//   open_us_per_endpoint            endpoints: the time to open them all, divided by their number.
//                                   It includes creating the QPs, but not connecting them.
//   close_us_per_endpoint           The same for closing them and destroying their QPs.
//   total_mib                       memory, endpoints: the memory of them all, with the device's
//                                   objects and the endpoints' own buffers.
//
// Between hosts, `completions` and `events` are this end's, the faults are summed over both ends,
// and only the client has latencies. `notes` has the test's settings, written as flags. With
// --forever, a listener prints one object for each client. These results also have:
//
//   mib_per_sec, gbit_per_sec       Payload each second, in 2^20 bytes and in 10^9 bits. They match
//                                   perftest's `BW average`, as `mpps` matches `MsgRate` and
//                                   `p50_us` matches `t_typical`.
//   min_us, avg_us, max_us          The exact minimum, mean and maximum latency. No sample is
//                                   dropped.
//   peer_cpu_percent                The CPU use of cqrt's threads at the other end.
//   in_place                        With --entries: whether this end read in place.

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

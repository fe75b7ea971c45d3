#include "benchmarks/remote/options.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "runtime/base/text.h"

namespace cqrt::bench::remote {
namespace {

void refuse_if(bool wrong, const std::string& text) {
  if (wrong) throw std::invalid_argument(text);
}

Spec parse_test(const std::string& name) {
  for (const Operation operation : operations) {
    for (const Metric metric : {Metric::bandwidth, Metric::latency}) {
      if (name == test_name(operation, metric)) return {.operation = operation, .metric = metric};
    }
  }
  throw std::invalid_argument("there is no test " + detail::quote(name) +
                              " between hosts; choose from " + list_tests());
}

std::uint32_t parse_size(const std::string& text) {
  std::uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::string_view unit(end, text.data() + text.size());
  std::uint64_t bytes = number;
  if (unit == "K" || unit == "M") bytes <<= unit == "K" ? 10U : 20U;
  refuse_if(
      error != std::errc() || (!unit.empty() && unit != "K" && unit != "M") || bytes > UINT32_MAX,
      "--size is " + detail::quote(text) + ": give bytes up to 2048M, such as 8, 4K or 1M");
  return static_cast<std::uint32_t>(bytes);
}

std::vector<std::uint32_t> sizes_of(const TestOptions& test, Metric metric) {
  refuse_if(test.all_sizes && !test.sizes.empty(), "give --all or --size, not both");
  std::vector<std::uint32_t> sizes;
  for (unsigned power = 1; test.all_sizes && power <= 23; ++power) sizes.push_back(1U << power);
  for (const std::string& text : test.sizes) sizes.push_back(parse_size(text));
  if (sizes.empty()) sizes.push_back(metric == Metric::latency ? 2 : 65536);
  return sizes;
}

std::uint32_t default_signal_interval(const Spec& spec) {
  if (spec.post_list > 1) return spec.post_list;
  return spec.metric == Metric::latency || spec.size > 8192 ? 1 : std::min(100U, spec.tx_depth);
}

void set_length(Spec& spec, const TestOptions& test, std::optional<double> seconds) {
  refuse_if(seconds && test.duration, "give --duration or --seconds, not both");
  if (test.duration) seconds = test.duration;
  refuse_if(seconds && test.iterations, "give --iters or --duration, not both");
  if (seconds) {
    refuse_if(!(*seconds >= 0.001 && *seconds <= 1e6),
              "--duration must be from 0.001 to 1000000 seconds");
    spec.duration_ms = static_cast<std::uint32_t>(std::lround(*seconds * 1e3));
    spec.iterations = 0;
    return;
  }
  const bool writes = spec.operation == Operation::write || spec.operation == Operation::write_imm;
  spec.iterations =
      test.iterations.value_or(writes && spec.metric == Metric::bandwidth ? 5000 : 1000);
}

/// `spec` has its operation, metric and size.
Spec fill_in(Spec spec, const TestOptions& test, std::optional<double> seconds) {
  refuse_if(test.events && test.adaptive, "give --events or --adaptive, not both");
  if (test.events) spec.waiting = Waiting::events;
  if (test.adaptive) spec.waiting = Waiting::adaptive;
  spec.cores = test.cores.value_or(1);
  spec.qps = test.qps.value_or(spec.cores);
  spec.tx_depth = test.tx_depth.value_or(128);
  spec.rx_depth = test.rx_depth.value_or(512);
  spec.post_list = test.post_list.value_or(1);
  spec.signal_interval = test.signal_interval.value_or(default_signal_interval(spec));
  const std::uint32_t most_inline = spec.operation == Operation::send ? 236 : 220;
  // No more than the message needs, since not every device has perftest's default.
  const std::uint32_t usual_inline = spec.ping_pong() && spec.size <= most_inline ? spec.size : 0;
  if (spec.operation != Operation::read) spec.inline_size = test.inline_size.value_or(usual_inline);
  spec.reads_in_flight = test.reads_in_flight.value_or(16);
  set_length(spec, test, seconds);
  check(spec);
  return spec;
}

}  // namespace

std::vector<command_line::Option> flags_of(TestOptions& options) {
  return {
      {"-s,--size", "BYTES,...", "Message sizes, such as 8,4K,1M (65536; 2 for latency)",
       &options.sizes},
      {"-a,--all", "", "Every power of two from 2 bytes to 8 MiB", &options.all_sizes},
      {"-n,--iters", "N", "Messages on each QP (1000; 5000 for write bandwidth)",
       &options.iterations},
      {"-D,--duration", "S", "Run for this many seconds instead", &options.duration},
      {"-q,--qp", "N", "Queue pairs in all (one for each core)", &options.qps},
      {"--cores", "N", "Cores at each end, which share the QPs (1)", &options.cores},
      {"-t,--tx-depth", "N", "Sends in flight on each QP (128)", &options.tx_depth},
      {"-r,--rx-depth", "N", "Receives posted on each QP (512)", &options.rx_depth},
      {"-l,--post_list", "N", "Requests in each ibv_post_send (1)", &options.post_list},
      {"-Q,--cq-mod", "N",
       "Signal every Nth request (100; the post list; 1 for latency and above 8 KiB)",
       &options.signal_interval},
      {"-I,--inline_size", "BYTES", "Send messages up to this size inline (0; small pings are)",
       &options.inline_size},
      {"-o,--outs", "N", "Reads in flight on each QP (16)", &options.reads_in_flight},
      {"-T,--tos", "N", "The type of service, which selects a RoCE traffic class", &options.tos},
      {"-e,--events", "", "Sleep on CQ events, in place of polling", &options.events},
      {"--adaptive", "", "Use cqrt's adaptive wait mode, in place of polling", &options.adaptive},
  };
}

std::vector<command_line::Option> flags_of(HostOptions& options) {
  std::vector<command_line::Option> flags{
      {"--listen", "", "Two hosts: wait for a client. The flags from here on are for two hosts",
       &options.listen},
      {"--connect", "HOST", "Run against a listener any of " + list_tests(), &options.connect},
      {"--bind", "ADDRESS", "This end's IP address (a listener takes all of IPv4)", &options.bind},
      {"-p,--port", "N", "The listener's rdma_cm port (18515)", &options.port},
      {"--timeout", "S", "Give up when a peer is silent or traffic stands still for this long (10)",
       &options.timeout},
      {"--entries", "", "Read this end's completions in place, if the device allows that",
       &options.entries},
      {"--forever", "", "Listener: serve one client after another", &options.forever},
      {"--max-qps", "N", "Listener: refuse more queue pairs (256)", &options.limits.qps},
      {"--max-memory", "MIB", "Listener: refuse a test that needs more memory (1024)",
       &options.limits.memory_mib},
      {"--max-seconds", "S", "Listener: refuse or end a longer measurement (3600)",
       &options.limits.seconds},
  };
  for (command_line::Option& flag : flags_of(options.test)) flags.push_back(std::move(flag));
  return flags;
}

std::string list_tests() {
  std::string list;
  for (const Operation operation : operations) {
    for (const Metric metric : {Metric::bandwidth, Metric::latency}) {
      list += (list.empty() ? "" : ", ") + test_name(operation, metric);
    }
  }
  return list;
}

std::vector<Spec> plan_measurements(const Options& common, const TestOptions& test) {
  const unsigned repeats = common.repeats.value_or(1);
  refuse_if(repeats < 1 || repeats > 1000, "--repeats must be from 1 to 1000");
  refuse_if(test.tos > 255U, "--tos must be from 0 to 255");
  std::vector<Spec> round;
  for (const std::string& name :
       common.scenarios.empty() ? std::vector<std::string>{"send_bw"} : common.scenarios) {
    Spec spec = parse_test(name);
    for (const std::uint32_t size : sizes_of(test, spec.metric)) {
      spec.size = size;
      round.push_back(fill_in(spec, test, common.seconds));
    }
  }
  std::vector<Spec> all;
  for (unsigned repeat = 0; repeat < repeats; ++repeat) {
    all.insert(all.end(), round.begin(), round.end());
  }
  return all;
}

void check_usage(const Options& common, const HostOptions& options) {
  refuse_if(options.listen && !options.connect.empty(), "give --listen or --connect, not both");
  refuse_if(!options.listen && options.connect.empty(),
            "a flag for two hosts was given; add --listen or --connect HOST");
  refuse_if(!common.cases.empty() || !common.subjects.empty() || common.check ||
                common.read_stats || !common.report_file.empty() || !common.plots_folder.empty(),
            "--case, --subjects, --check, --read-stats, --report and --plots are for one host; "
            "leave them out");
  refuse_if(common.gid_index.has_value(),
            "rdma_cm finds the GID from the IP address; use --bind in place of --gid-index");
  refuse_if(!common.device.empty() && !options.bind.empty(),
            "give --device or --bind, not both: the address decides the device");
  refuse_if(options.port > 65535U || (options.port == 0U && !options.listen),
            "--port must be from 1 to 65535; a listener also takes 0, for any that is free");
  if (options.listen) {
    refuse_if(options.test != TestOptions{} || !common.scenarios.empty() || common.seconds ||
                  common.repeats,
              "the client chooses the tests and their settings; give those with --connect");
    const LimitOptions& limits = options.limits;
    refuse_if(limits.qps == 0U || limits.memory_mib == 0U || limits.seconds == 0U,
              "a limit of zero would refuse every client");
  } else {
    refuse_if(options.forever || options.limits != LimitOptions{},
              "--forever and the --max flags are the listener's; give them with --listen");
  }
}

}  // namespace cqrt::bench::remote

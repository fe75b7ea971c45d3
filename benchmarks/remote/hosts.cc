#include "benchmarks/remote/hosts.h"
#include "benchmarks/workload/drivers.h"

#include <sys/utsname.h>

#include <ostream>
#include <stdexcept>

#include "affinity/cpu_list.h"
#include "benchmarks/output/grid.h"
#include "benchmarks/output/json.h"
#include "benchmarks/output/terminal.h"
#include "benchmarks/remote/client.h"
#include "benchmarks/remote/listener.h"
#include "runtime/base/text.h"

namespace cqrt::bench::remote {
namespace {

constexpr unsigned default_port = 18515;

void say(std::ostream& messages, const std::string& line) {
  messages << "cqrt: " + detail::printable(line) + '\n' << std::flush;
}

/// The results of one session.
class Session {
 public:
  Session(bool json, std::ostream& out, std::ostream& messages)
      : json_(json), out_(out), messages_(messages) {}

  void add(const Peer& peer, const Measurement& measurement) {
    findings_.add(measurement);
    device_ = device_name(peer.id());
    device_note_ = note_on_device(peer);
    machine_ = describe_place(measurement) + "; the peer is " + peer.name();
    if (!measurement.faults.any()) return;
    faulty_ = true;
    const Spec& spec = measurement.spec;
    say(messages_, test_name(spec.operation, spec.metric) + " size=" + std::to_string(spec.size) +
                       ": " + describe(measurement.faults));
  }

  /// Prints what `measure` has added, also when it throws.
  void run(const std::function<void()>& measure) {
    try {
      measure();
    } catch (...) {
      print_findings();
      throw;
    }
    print_findings();
  }

  [[nodiscard]] bool empty() const { return findings_.empty(); }
  [[nodiscard]] int status() const {
    return faulty_ ? command_line::exit_failed : command_line::exit_done;
  }

 private:
  void print_findings() const {
    if (empty()) return;
    Report report = findings_.report();
    report.device = device_;
    report.device_note = device_note_;
    report.machine = machine_;
    print(report, json_, out_);
  }

  bool json_;
  std::ostream& out_;
  std::ostream& messages_;
  Findings findings_;
  std::string device_;
  std::string device_note_;
  std::string machine_;
  bool faulty_ = false;
};

std::optional<Address> local_address(const Options& common, const HostOptions& options,
                                     const Site& site, int family) {
  if (!options.bind.empty()) return Address::resolve(options.bind, 0);
  const std::string& device = common.device.empty() ? site.config.device : common.device;
  if (device.empty()) return std::nullopt;
  return address_of_device(device, family);
}

Site site_of_host(const Options& common, const HostOptions& options) {
  Site site = site_of(common, options.timeout);
  site.entries = options.entries;
  return site;
}

int connect(const Options& common, const HostOptions& options, std::ostream& out,
            std::ostream& messages) {
  const std::vector<Spec> specs = plan_measurements(common, options.test);
  const Site site = site_of_host(common, options);
  Route route{.listener = Address::resolve(options.connect, options.port.value_or(default_port)),
              .tos = options.test.tos};
  route.source = local_address(common, options, site, route.listener.family());

  Session session(common.json, out, messages);
  session.run([&] {
    Client client(site, route);
    for (const Spec& spec : specs) {
      const Measurement measurement = client.measure(spec);
      session.add(client.peer(), measurement);
      if (measurement.faults.failed > 0) break;
    }
  });
  return session.status();
}

int listen(const Options& common, const HostOptions& options, std::ostream& out,
           std::ostream& messages) {
  const Site site = site_of_host(common, options);
  const Limits usual;
  const Address address =
      local_address(common, options, site, AF_UNSPEC).value_or(Address::resolve("0.0.0.0", 0));
  Listener listener(site,
                    {.qps = options.limits.qps.value_or(usual.qps),
                     .memory_mib = options.limits.memory_mib.value_or(usual.memory_mib),
                     .seconds = options.limits.seconds.value_or(usual.seconds)},
                    address.with_port(options.port.value_or(default_port)),
                    [&messages](const std::string& line) { say(messages, line); });
  for (;;) {
    say(messages, "listening on " + listener.address().text());
    Session session(common.json, out, messages);
    try {
      session.run([&] { listener.serve(std::bind_front(&Session::add, &session)); });
    } catch (const std::exception& error) {
      if (!options.forever || !listener.open()) throw std::runtime_error(error.what());
      say(messages, error.what());
    }
    // A client that was refused outright may try again with less.
    if (!options.forever && !session.empty()) return session.status();
  }
}

}  // namespace

int run(const Options& common, const HostOptions& options, std::ostream& out,
        std::ostream& messages) {
  check_usage(common, options);
  return (options.listen ? listen : connect)(common, options, out, messages);
}

Site site_of(const Options& common, std::optional<double> timeout) {
  Site site;
  if (timeout) {
    if (!(*timeout >= 1 && *timeout <= 86400)) {
      throw std::invalid_argument("--timeout must be from 1 to 86400 seconds");
    }
    site.patience = std::chrono::duration_cast<Duration>(std::chrono::duration<double>(*timeout));
  }
  if (common.config_file.empty()) {
    if (!common.config_section.empty()) throw std::invalid_argument("--section needs --config");
    return site;
  }
  try {
    site.config = Config::load(common.config_file, common.config_section);
  } catch (const Error& error) {
    throw std::invalid_argument(error.what());
  }
  return site;
}

std::string note_on_device(const Peer& peer) {
  ibv_device_attr device{};
  if (ibv_query_device(peer.id().verbs, &device) != 0) return {};
  const std::string driver = software_driver(device);
  return driver.empty() ? "" : "This is " + driver + ", so these figures predict no adapter's.";
}

std::string describe_place(const Measurement& measurement) {
  utsname host{};
  uname(&host);
  return std::string(host.nodename) + ", " + affinity::name_list("CPU", measurement.cpus);
}

void print(const Report& report, bool json, std::ostream& out) {
  if (json) {
    print_json(report, out);
  } else {
    print_heading(report, out);
    for (const Section& section : report.sections) print_section(section, out);
  }
  out.flush();
}

}  // namespace cqrt::bench::remote

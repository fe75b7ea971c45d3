#include "benchmarks/mpi/job.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <set>

#include "affinity/cpu_list.h"
#include "benchmarks/cm/channel.h"
#include "benchmarks/output/grid.h"
#include "benchmarks/remote/client.h"
#include "benchmarks/remote/hosts.h"
#include "benchmarks/remote/listener.h"
#include "runtime/base/text.h"

namespace cqrt::bench::mpi {
namespace {

using remote::Measurement;

/// A string as plain bytes, cut short if need be.
template <std::size_t size>
struct Text {
  std::array<char, size> bytes{};

  Text() = default;
  explicit Text(const std::string& text) { text.copy(bytes.data(), size - 1); }
  [[nodiscard]] std::string get() const { return bytes.data(); }
};

/// Where a rank ran.
struct Place {
  Text<72> host{};
  Text<256> cpus{};
  Text<64> device{};
  Text<128> device_note{};
};

/// A pair's measurement.
struct Record {
  remote::Figures figures{};
  std::uint64_t lost = 0;
  std::uint64_t duplicated = 0;
  std::uint64_t failed = 0;
};

void say(const std::string& line) {
  std::cerr << "cqrt-mpi-bench: " + detail::printable(line) + '\n';
}

Place place_of(const remote::Peer& peer, const Measurement& measurement) {
  std::array<char, 72> host{};
  gethostname(host.data(), host.size() - 1);
  return {Text<72>(host.data()), Text<256>(affinity::format_cpu_list(measurement.cpus)),
          Text<64>(device_name(peer.id())), Text<128>(remote::note_on_device(peer))};
}

std::vector<Record> run_client(const World& world, const Job& job, const remote::Route& route,
                               Place& place) {
  std::vector<Record> records;
  remote::Client client(job.site, route);
  // Setting up and tearing down would disturb the pairs that are still being measured.
  const auto meet_the_others = [&] { client.idle_until(world.enter_barrier()); };
  for (const remote::Spec& spec : job.specs) {
    const Measurement found = client.measure(spec, meet_the_others);
    meet_the_others();
    place = place_of(client.peer(), found);
    const Faults& faults = found.faults;
    records.push_back({found.figures, faults.lost, faults.duplicated, faults.failed});
    if (faults.any()) say("rank " + std::to_string(world.rank()) + ": " + describe(faults));
  }
  return records;
}

void warn_of_shared_cpus(const std::vector<Place>& places) {
  std::set<std::pair<std::string, unsigned>> taken;
  for (const Place& place : places) {
    for (const unsigned cpu : affinity::parse_cpu_list(place.cpus.get()).cpus) {
      if (taken.emplace(place.host.get(), cpu).second) continue;
      return say("warning: ranks shared CPU " + std::to_string(cpu) + " of " + place.host.get() +
                 ", which spoils the figures; have the launcher bind them, as with `mpirun "
                 "--bind-to core` or `srun --cpu-bind=cores`");
    }
  }
}

Report report_of(const Job& job, const std::vector<Record>& records,
                 const std::vector<Place>& places) {
  const std::size_t pairs = places.size() / 2;
  remote::Findings findings;
  for (std::size_t index = 0; index < job.specs.size(); ++index) {
    std::vector<remote::Figures> parts;
    Faults faults;
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const Record& record = records[pair * job.specs.size() + index];
      const Faults own{record.lost, record.duplicated, record.failed};
      parts.push_back(record.figures);
      faults.add(own);
      if (!job.each_pair) continue;
      findings.add({job.specs[index], record.figures, own},
                   std::to_string(pair) + "->" + std::to_string(pair + pairs));
    }
    findings.add({job.specs[index], remote::total_of(parts), faults}, "all");
  }

  Report report = findings.report();
  report.device = places.front().device.get();
  report.device_note = places.front().device_note.get();
  for (std::size_t rank = 0; rank < places.size(); ++rank) {
    report.machine += (rank == 0 ? "rank " : "; rank ") + std::to_string(rank) + " on " +
                      places[rank].host.get() + " " + places[rank].device.get() + " CPU " +
                      places[rank].cpus.get();
  }
  return report;
}

}  // namespace

int run(World& world, const Job& job) {
  const unsigned pairs = world.size() / 2;
  const bool is_client = world.rank() < pairs;
  world.form_team(is_client);
  const Address own = address_of_device(job.device);

  Place place;
  std::vector<Record> records(job.specs.size());
  if (is_client) {
    const Address partner = world.share<Address>({own})[world.rank() + pairs];
    records = run_client(world, job, {partner, own, job.tos}, place);
  } else {
    // Every rank has the same flags, so it grants what it would ask for and no more.
    remote::Limits limits{.qps = job.specs.front().qps, .memory_mib = 0};
    for (const remote::Spec& spec : job.specs) {
      limits.memory_mib = std::max<std::uint64_t>(limits.memory_mib, spec.listener_mib());
      limits.seconds = std::max(limits.seconds, spec.duration_ms / 1000 + 1);
    }
    remote::Listener listener(job.site, limits, own, [](const std::string&) {});
    std::ignore = world.share<Address>({listener.address()});
    listener.serve([&place](const remote::Peer& peer, const Measurement& measurement) {
      place = place_of(peer, measurement);
    });
  }

  const std::vector<Record> all = world.share(records);
  const std::vector<Place> places = world.share<Place>({place});
  if (world.rank() == 0) {
    warn_of_shared_cpus(places);
    remote::print(report_of(job, all, places), job.json, std::cout);
    if (!std::cout) throw std::runtime_error("cannot write to standard output: is the disk full?");
  }
  const bool faulty = std::any_of(all.begin(), all.end(), [](const Record& record) {
    return record.lost + record.duplicated + record.failed > 0;
  });
  return faulty ? command_line::exit_failed : command_line::exit_done;
}

}  // namespace cqrt::bench::mpi

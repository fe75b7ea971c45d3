#include "benchmarks/remote/spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace cqrt::bench::remote {
namespace {

constexpr std::uint64_t page_bytes = 4096;
constexpr std::uint64_t mebibyte = 1U << 20U;

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

void require_between(const char* flag, std::uint64_t value, std::uint64_t least, std::uint64_t most,
                     const char* why = "") {
  require(value >= least && value <= most,
          fmt::format("{} is {}: it must be from {} to {}{}", flag, value, least, most, why));
}

}  // namespace

std::uint64_t Spec::slots() const {
  if (metric == Metric::latency) return 1;
  return std::bit_floor(std::max<std::uint64_t>(page_bytes / slot_bytes(), 1));
}

std::uint32_t Spec::send_depth(Role role) const {
  if (posts_sends(role)) return tx_depth;
  return uses_credits() ? max_credits : 0;
}

std::uint32_t Spec::receive_depth(Role role) const {
  if (posts_receives(role)) return rx_depth;
  return uses_credits() ? max_credits : 0;
}

std::uint64_t Spec::cq_entries_per_qp(Role role) const {
  return std::uint64_t{std::max(send_depth(role), 1U)} + receive_depth(role);
}

std::uint64_t Spec::listener_mib() const {
  constexpr std::uint64_t bytes_per_request = 256;
  const std::uint64_t queue_bytes =
      qps * cq_entries_per_qp(Role::listener) * (bytes_per_request + inline_size);
  return (buffer_bytes() + queue_bytes + mebibyte - 1) / mebibyte;
}

std::string test_name(Operation operation, Metric metric) {
  constexpr std::array names{"send", "write", "write_imm", "read"};
  return std::string(names.at(static_cast<std::size_t>(operation))) +
         (metric == Metric::latency ? "_lat" : "_bw");
}

std::string describe(const Spec& spec) {
  std::string text = fmt::format("-q {} --cores {} -t {} -r {} -l {} -Q {} -I {}", spec.qps,
                                 spec.cores, spec.tx_depth, spec.rx_depth, spec.post_list,
                                 spec.signal_interval, spec.inline_size);
  if (spec.operation == Operation::read) text += fmt::format(" -o {}", spec.reads_in_flight);
  if (spec.waiting != Waiting::polling) {
    text += spec.waiting == Waiting::events ? " -e" : " --adaptive";
  }
  return text + (spec.iterations != 0 ? fmt::format(" -n {}", spec.iterations)
                                      : fmt::format(" -D {}", spec.duration_ms / 1e3));
}

void check(const Spec& spec) {
  require(spec.operation <= Operation::read && spec.metric <= Metric::latency &&
              spec.waiting <= Waiting::adaptive,
          "the test is of an unknown kind; run the same version of cqrt on both hosts");
  require_between("--size", spec.size, 1, 1U << 31U);
  require_between("--cores", spec.cores, 1, 1024);
  require_between("--qp", spec.qps, spec.cores, 16384, ", since each core needs one");
  require_between("--tx-depth", spec.tx_depth, 1, 65536);
  require_between("--rx-depth", spec.rx_depth, 1, 65536);
  require_between("--post_list", spec.post_list, 1, spec.tx_depth, ", the --tx-depth");
  require_between("--cq-mod", spec.signal_interval, 1, spec.tx_depth, ", the --tx-depth");
  require_between("--inline_size", spec.inline_size, 0, 1024);
  require_between("--outs", spec.reads_in_flight, 1, 254);
  // Otherwise a queue that has no room for a list could have no completion to wait for.
  require(spec.post_list == 1 || spec.post_list % spec.signal_interval == 0,
          "--post_list must be a multiple of --cq-mod");
  require((spec.iterations == 0) != (spec.duration_ms == 0),
          "give either --iters or --duration, and more than zero");
  require(spec.operation != Operation::read || spec.inline_size == 0,
          "a read has no data to send inline; leave --inline_size out");
  require(spec.metric != Metric::latency || spec.post_list == 1,
          "a latency test posts one request at a time; leave --post_list out");
  require(spec.metric != Metric::latency || spec.ping_pong() || spec.signal_interval == 1,
          "read_lat times every completion; leave --cq-mod out");
  require(!spec.watches_memory() || spec.waiting == Waiting::polling,
          "write_lat has to poll, since a write raises no event at its target; try write_imm_lat");
}

void check(const Spec& spec, const Limits& limits) {
  require(spec.qps <= limits.qps,
          fmt::format("--qp is {}, and the listener's --max-qps is {}", spec.qps, limits.qps));
  const std::uint64_t mib = spec.listener_mib();
  require(mib <= limits.memory_mib,
          fmt::format("--size, --qp and the depths need {} MiB, and the listener's --max-memory "
                      "is {}",
                      mib, limits.memory_mib));
  require(spec.duration_ms <= std::uint64_t{limits.seconds} * 1000,
          fmt::format("--duration is {}, and the listener's --max-seconds is {}",
                      spec.duration_ms / 1e3, limits.seconds));
}

void check(const Spec& spec, Role role, const DeviceLimits& device) {
  const char* const why = " on this device";
  require_between("--size", spec.size, 1, device.message_bytes, why);
  require(device.immediate_data || spec.operation != Operation::write_imm,
          "this device has no writes with immediate data; use a send or write test");
  if (spec.uses_credits()) {
    // Otherwise a list could wait for receives that are too few to earn a credit.
    require_between("--post_list", spec.post_list, 1, spec.rx_depth - spec.credit_size() + 1,
                    " on iWARP with this --rx-depth");
  }
  if (spec.posts_sends(role)) {
    require_between("--tx-depth", spec.tx_depth, 1, device.queue_depth, why);
  }
  if (spec.posts_receives(role)) {
    require_between("--rx-depth", spec.rx_depth, 1, device.queue_depth, why);
  }
  if (spec.operation == Operation::read) {
    require_between("--outs", spec.reads_in_flight, 1, device.reads_in_flight, why);
  }
  const std::uint64_t entries =
      spec.cq_entries_per_qp(role) * ((spec.qps + spec.cores - 1) / spec.cores);
  require(entries <= device.cq_depth,
          fmt::format("a core's CQ would need {} entries, and the device allows {}; lower --qp or "
                      "the depths, or raise --cores",
                      entries, device.cq_depth));
}

}  // namespace cqrt::bench::remote

#include "benchmarks/remote/endpoint.h"

#include <algorithm>
#include <future>
#include <stdexcept>
#include <string>
#include <tuple>
#include <utility>

namespace cqrt::bench::remote {
namespace {

/// Exactly the cores that the test uses, since a spare one would spin and count as CPU time.
Config config_for(const Spec& spec, Config config) {
  constexpr std::array modes{WaitMode::busy, WaitMode::event, WaitMode::adaptive};
  config.wait = modes.at(static_cast<std::size_t>(spec.waiting));
  config.all_cores = false;
  config.source.reset();
  if (config.log_level == LogLevel::info) config.log_level = LogLevel::warning;
  if (config.cores.empty()) config.cores = {{.count = spec.cores}};

  std::vector<CoreConfig> entries;
  unsigned missing = spec.cores;
  for (CoreConfig entry : config.cores) {
    if (missing == 0) break;
    const auto listed = static_cast<unsigned>(entry.cpus.size());
    const unsigned taken = std::min(missing, listed != 0 ? listed : entry.count.value_or(1));
    if (listed != 0) entry.cpus.resize(taken);
    if (entry.count) entry.count = taken;
    entry.wait.reset();
    entry.workers.reset();
    entry.worker_cpus.clear();
    entry.pool = PoolMode::per_core;
    entries.push_back(entry);
    missing -= taken;
  }
  if (missing != 0) {
    throw std::invalid_argument("--cores is " + std::to_string(spec.cores) +
                                ", and the config lists " + std::to_string(spec.cores - missing));
  }
  config.cores = entries;
  return config;
}

std::vector<std::unique_ptr<Traffic>> make_traffic(const Spec& spec, Role role,
                                                   const std::function<void()>& on_change) {
  std::vector<std::unique_ptr<Traffic>> traffic(spec.cores);
  for (auto& each : traffic) each = std::make_unique<Traffic>(spec, role, on_change);
  return traffic;
}

RuntimeOptions options_for(const Spec& spec, const std::vector<std::unique_ptr<Traffic>>& traffic) {
  if (!spec.watches_memory()) return {};
  return {.on_turn = [&traffic](const Core& core) {
    traffic[core.index()]->look_at_memory();
    return true;
  }};
}

}  // namespace

Endpoint::Endpoint(ibv_context* context, const Spec& spec, Role role, const Config& config,
                   const std::function<void()>& on_change, const std::function<void()>& between_qps)
    : spec_(spec),
      role_(role),
      traffic_(make_traffic(spec, role, on_change)),
      runtime_(config_for(spec, config), options_for(spec, traffic_)),
      device_(runtime_.attach(context, {.read_events = true})),
      buffer_(context, spec.buffer_bytes(), memory_access(),
              runtime_.cores().front().numa().value()) {
  for (unsigned core = 0; core < spec.cores; ++core) {
    Traffic& traffic = *traffic_[core];
    const unsigned qps = (spec.qps - core + spec.cores - 1) / spec.cores;
    QueueOptions options{
        .name = "bench-" + std::to_string(core),
        .depth = static_cast<unsigned>(qps * spec.cq_entries_per_qp(role)),
        .dispatch = Dispatch::core,
        .core = core,
        .on_error = [&traffic](const Error& error) { traffic.fail(error.what()); }};
    if (spec.entries) {
      options.on_entries = [&traffic](Entries entries) { traffic.handle(entries); };
    } else {
      options.on_completions = [&traffic](Batch batch) { traffic.handle(batch); };
    }
    queues_.push_back(runtime_.create_queue(device_, std::move(options)));
  }
  for (unsigned number = 0; number < spec.qps; ++number) {
    if (between_qps) between_qps();
    qps_.push_back(buffer_.create_qp(
        queues_[number % spec.cores].cq(), std::max(spec.send_depth(role), 1U),
        std::max(spec.receive_depth(role), 1U), spec.posts_sends(role) ? spec.inline_size : 0));
    traffic_[number % spec.cores]->add(qp(number), number, buffer_.mr());
  }
}

Endpoint::~Endpoint() {
  on_each_core([](Traffic& traffic) { traffic.halt(); });
  if (!spec_.entries) return;
  // Destroying a QP here could change a CQ under a poll. Each queue's destructor waits for these.
  for (unsigned number = 0; number < spec_.qps; ++number) {
    OwnedQp& owned = qps_[number];
    if (!queues_[number % spec_.cores].release(owned.get(), owned.get_deleter(), [] {})) {
      std::ignore = owned.release();
    }
  }
}

unsigned Endpoint::remote_access() const {
  if (spec_.operation == Operation::send) return 0;
  if (role_ == Role::client && !spec_.ping_pong()) {
    // iWARP delivers a read's data as a remote write.
    return spec_.iwarp && spec_.operation == Operation::read ? IBV_ACCESS_REMOTE_WRITE : 0;
  }
  return spec_.operation == Operation::read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

unsigned Endpoint::memory_access() const {
  // Relaxed as in perftest, except where the last byte has to show that the others have landed.
  return remote_access() | (spec_.watches_memory() ? 0 : IBV_ACCESS_RELAXED_ORDERING);
}

Region Endpoint::region() const {
  if (remote_access() == 0 || (role_ == Role::client && !spec_.ping_pong())) return {};
  return {reinterpret_cast<std::uintptr_t>(buffer_.data()), buffer_.mr().rkey};
}

std::vector<unsigned> Endpoint::cpus() const {
  std::vector<unsigned> cpus;
  for (const Core& core : runtime_.cores()) cpus.push_back(core.cpu().value());
  return cpus;
}

std::optional<bool> Endpoint::in_place() const {
  if (!spec_.entries) return std::nullopt;
  return std::all_of(queues_.begin(), queues_.end(),
                     [](const Queue& queue) { return queue.in_place(); });
}

void Endpoint::prepare(Region peer) {
  on_each_core([peer](Traffic& traffic) { traffic.prepare(peer); });
}

void Endpoint::start() {
  for (const Core& core : runtime_.cores()) {
    Traffic& traffic = *traffic_[core.index()];
    const std::chrono::milliseconds duration(spec_.duration_ms);
    const std::error_code error = core.post([core, &traffic, duration] {
      traffic.start();
      if (duration.count() != 0) core.after(duration, [&traffic] { traffic.wind_down(); }).detach();
    });
    if (error) fail("starting the traffic", error.value());
  }
}

Tally Endpoint::tally() {
  Tally tally;
  on_each_core([&tally](const Traffic& traffic) { traffic.add_to(tally); });
  for (const Queue& queue : queues_) tally.events += queue.stats().events;
  return tally;
}

bool Endpoint::has_payload() {
  bool all = true;
  on_each_core([&all](const Traffic& traffic) { all = all && traffic.payload_fault().empty(); });
  return all;
}

Tally Endpoint::finish(bool complete) {
  on_each_core([complete](Traffic& traffic) {
    if (complete) traffic.check_payload();
    traffic.halt();
  });
  return tally();
}

void Endpoint::on_each_core(const std::function<void(Traffic&)>& function) {
  for (const Core& core : runtime_.cores()) {
    const auto task =
        std::make_shared<std::packaged_task<void()>>([&] { function(*traffic_[core.index()]); });
    std::future<void> done = task->get_future();
    // A core refuses only when its runtime is ending, and this one is ours.
    if (!core.post([task] { (*task)(); })) done.get();
  }
}

}  // namespace cqrt::bench::remote

#include "benchmarks/scenarios/testbed.h"

#include <cqrt/cqrt.h>
#include <cqrt/testing.h>

#include <algorithm>
#include <fstream>

#include "benchmarks/subjects/bare_verbs.h"
#include "benchmarks/workload/drivers.h"
#include "benchmarks/workload/fabric.h"
#include "runtime/device/open.h"

namespace cqrt::bench {
namespace {

std::string note_on_driver(const ibv_device_attr& attributes) {
  const std::string driver = software_driver(attributes);
  if (driver.empty()) return {};
  return "This is " + driver +
         ": the kernel does an adapter's work in software, so these figures predict no hardware's.";
}

unsigned cpu_of(const Core& core) { return core.cpu().value(); }

std::vector<Core> plan_cores(const Config& config) {
  const Runtime runtime(config);
  return {runtime.cores().begin(), runtime.cores().end()};
}

void add_once(std::vector<unsigned>& cpus, unsigned cpu) {
  if (std::count(cpus.begin(), cpus.end(), cpu) == 0) cpus.push_back(cpu);
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "unknown processor";
}

}  // namespace

Testbed::Testbed(const std::string& device, std::optional<unsigned> gid_index, const Config& config)
    : gid_index_(gid_index) {
  open(device.empty() ? config.device : device);
  plan(config);

  // What would fail every measurement is better said once, now.
  const Setup first = setup();
  Config with_vector = first.config;
  with_vector.cores = {{.cpus = first.cpus, .vector = first.vector}};
  Runtime runtime(with_vector);
  const Queue queue = runtime.create_queue(runtime.attach(context()), {.name = "bench"});
  Fabric(context(), gid_index_, 1, port_).connect_writer(queue.cq(), 1);
}

void Testbed::open(const std::string& device) {
  const bool fall_back = device.empty() && detail::list_devices().empty();
  const detail::OpenedDevice opened = detail::open_device(fall_back ? "soft" : device);
  context_ = opened.context;
  port_ = opened.port;
  device_ = ibv_get_device_name(context_->device);
  if (device_ == "soft") {
    device_note_ = std::string(fall_back ? "There is no RDMA device, so this" : "This") +
                   " is the software device: the figures show cqrt's own overhead, not a "
                   "network's.";
    return;
  }
  if (const int error = ibv_query_device(context(), &limits_.emplace()); error != 0) {
    fail_call("ibv_query_device", error);
  }
  device_note_ = note_on_driver(*limits_);
}

void Testbed::plan(Config config) {
  config.device = is_soft() ? "" : device_;
  // Every measurement starts a runtime, which would announce itself each time.
  if (config.log_level == LogLevel::info) config.log_level = LogLevel::warning;

  const std::vector<Core> configured = plan_cores(config);
  const Core& first = configured.front();
  std::vector<Core> all = plan_cores({.device = config.device,
                                      .log_level = LogLevel::error,
                                      .all_cores = true,
                                      .allowed_cpus = config.allowed_cpus});
  std::stable_partition(all.begin(), all.end(),
                        [&first](const Core& core) { return core.numa() == first.numa(); });

  cores_ = {cpu_of(first)};
  for (const Core& core : config.cores.empty() ? all : configured) add_once(cores_, cpu_of(core));

  spare_ = {cpu_of(first)};
  if (!first.workers().empty()) add_once(spare_, first.workers().front());
  for (const Core& core : all) add_once(spare_, cpu_of(core));
  for (const Core& core : all) {
    for (const unsigned cpu : core.workers()) add_once(spare_, cpu);
  }
  spare_.erase(spare_.begin());

  const CoreConfig entry = config.cores.empty() ? CoreConfig{} : config.cores.front();
  config.wait = entry.wait.value_or(config.wait);
  config.max_spin = entry.max_spin.value_or(config.max_spin);
  config.budget = entry.budget.value_or(config.budget);
  config.ack_batch = entry.ack_batch.value_or(config.ack_batch);
  if (entry.moderation) config.moderation = entry.moderation;
  config.source.reset();  // Its lines no longer describe these settings.
  config.cores.clear();
  config.all_cores = false;
  shared_ = {.context = context(), .config = config, .vector = entry.vector};
}

std::string Testbed::machine() const {
  std::string text = processor_name() + "; core on CPU " + std::to_string(cores_.front());
  if (spare_.empty()) return text;
  return text + ", worker on " + std::to_string(spare_.front()) + ", load generator on " +
         std::to_string(generator_cpu());
}

Setup Testbed::setup(std::size_t cores) const {
  if (cores > cores_.size()) {
    throw Skip("needs " + std::to_string(cores) +
               " cores, and the allowed CPUs and the config give " + std::to_string(cores_.size()));
  }
  Setup setup = shared_;
  setup.cpus = cores_;
  setup.cpus.resize(cores);
  return setup;
}

Setup Testbed::setup_for(const std::string& subject) const {
  return subject == "cqrt-pool" ? setup_with_worker() : setup();
}

Setup Testbed::setup_with_worker() const {
  if (spare_.empty()) throw Skip("needs a second CPU for the worker, and only one is allowed");
  return setup_with_pool(1);
}

Setup Testbed::setup_with_pool(std::size_t workers) const {
  Setup pooled = setup();
  pooled.workers = spare_;
  pooled.workers.push_back(cores_.front());
  if (workers > pooled.workers.size()) {
    throw Skip("needs a CPU for each of " + std::to_string(workers) + " workers, and has " +
               std::to_string(pooled.workers.size()));
  }
  pooled.workers.resize(workers);
  return pooled;
}

unsigned Testbed::generator_cpu() const {
  if (spare_.empty()) {
    throw Skip("needs a second CPU for the load generator, and only one is allowed");
  }
  return spare_[has_cpu_for_both_worker_and_generator() ? 1 : 0];
}

void Testbed::require(std::size_t cqs, std::size_t connections) const {
  if (!limits_) return;
  require_within(cqs, limits_->max_cq, "CQs");
  require_within(2 * connections, limits_->max_qp, "QPs");
}

void Testbed::require_srq(std::size_t receives, std::size_t cq_depth) const {
  if (!limits_) return;
  if (limits_->max_srq == 0) throw Skip("needs an SRQ, and " + device_ + " has none");
  require_within(receives, limits_->max_srq_wr, "receives in an SRQ");
  require_within(cq_depth, limits_->max_cqe, "entries in a CQ");
}

void Testbed::require_within(std::size_t needed, std::size_t allowed, const char* what) const {
  if (needed <= allowed) return;
  throw Skip("needs " + std::to_string(needed) + " " + what + ", and " + device_ + " allows " +
             std::to_string(allowed));
}

}  // namespace cqrt::bench

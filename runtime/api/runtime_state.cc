#include "runtime/api/runtime_state.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

#include "affinity/memory.h"
#include "affinity/thread_mask.h"
#include "runtime/api/core_choice.h"
#include "runtime/api/neighbours.h"
#include "runtime/base/access.h"
#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/config/planner.h"

namespace cqrt::detail {
namespace {

constexpr unsigned most_host_cores = 4096;
/// How long a shutdown lets a wait object's fences wait for a call of `wait` that may never come.
constexpr Duration waiters_grace = std::chrono::milliseconds(200);

/// For a core whose CPU is not known: the pages land where the host first polls.
std::shared_ptr<void> allocate_anywhere(std::size_t bytes) {
  return affinity::allocate_pages(bytes, std::nullopt);
}

bool has_own_cores(const Config& config, const RuntimeOptions& options) {
  return options.host_cores == 0 || config.all_cores || !config.cores.empty();
}

void check_queue_options(const QueueOptions& options, const DeviceState& device,
                         const std::string& label) {
  if (options.depth == 0 || options.depth > device.max_depth()) {
    throw make_error(EINVAL, label + ": depth " + std::to_string(options.depth) +
                                 " is outside the limits of " + device.label() + "; use 1 to " +
                                 std::to_string(device.max_depth()) +
                                 ", and spread more requests than that over several queues");
  }
  if (options.budget == 0U) {
    throw make_error(EINVAL, label +
                                 ": a budget of 0 would deliver nothing; use 1 or more, or "
                                 "leave it empty");
  }
  if (options.on_completions && options.on_entries) {
    throw make_error(EINVAL, label +
                                 ": a queue has one handler; set `on_completions` or "
                                 "`on_entries`, and not both");
  }
  if (options.timestamps && !options.on_entries) {
    throw make_error(EINVAL, label +
                                 ": an ibv_wc has no room for `timestamps`; read the queue "
                                 "with `on_entries`");
  }
  if (options.direct && (options.on_completions || options.on_entries)) {
    throw make_error(EINVAL, label +
                                 ": `direct` is for a wait object, and this queue has a handler; "
                                 "leave one of the two out");
  }
  if (device.events()->dead()) throw device.events()->death(label);
}

}  // namespace

RuntimeState::RuntimeState(const Config& config, RuntimeOptions options)
    : config_(config),
      options_(std::move(options)),
      placement_(config, has_own_cores(config, options_)),
      services_(std::make_shared<Services>(config.log_level, options_.on_log,
                                           [this] { watchdog_.start(); })),
      retirements_(std::make_shared<Retirements>(services_, config.stall_limit)),
      closer_(services_, registry_),
      pins_(services_->log),
      watchdog_(*services_, registry_, config.stall_limit),
      housekeeper_(*services_) {
  if (options_.host_cores > most_host_cores) {
    throw make_error(EINVAL, "runtime: host_cores is " + std::to_string(options_.host_cores) +
                                 "; use 0 to " + std::to_string(most_host_cores));
  }
  const std::vector<CorePlan> plans = plans_of_cores(placement_.plan(), config);
  for (const CorePlan& plan : plans) {
    add_core(plan, /*host_driven=*/cores_.size() >= plans.size() - options_.host_cores);
  }
  services_->slow_calls.set_hook(options_.on_slow);
  set_slow_limit(config.slow_limit);
  if (has_own_cores(config, options_)) watchdog_.add_chore([this] { pins_.look(); });
  introduce_neighbours(cores_);
  link_->runtime = this;
}

std::vector<CorePlan> RuntimeState::plans_of_cores(const Plan& plan, const Config& config) const {
  std::vector<CorePlan> plans;
  if (has_own_cores(config, options_)) plans = plan.cores;
  CorePlan host_plan{.group = "host"};
  tune(host_plan, config);
  plans.insert(plans.end(), options_.host_cores, host_plan);
  return plans;
}

Pool& RuntimeState::pool_for(const CorePlan& plan, unsigned core) {
  std::unique_ptr<Pool>& pool = pools_[plan.pool];
  if (pool) return *pool;
  pool = std::make_unique<Pool>(*services_, core, plan);
  for (Worker& worker : pool->workers()) watchdog_.watch(worker.activity(), {});
  return *pool;
}

void RuntimeState::add_core(const CorePlan& plan, bool host_driven) {
  const auto index = static_cast<unsigned>(cores_.size());
  BufferStore::Allocate allocate = allocate_anywhere;
  if (!host_driven) {
    allocate = [this, numa = plan.numa](std::size_t bytes) {
      return placement_.allocate_on(numa, bytes);
    };
  }
  Pool* const pool = plan.workers.empty() ? nullptr : &pool_for(plan, index);
  cores_.push_back(std::make_shared<CoreState>(
      index, plan, host_driven, CoreLinks{services_, retirements_, closer_, pool, allocate}));
  watchdog_.watch(cores_.back()->activity(), index);
  handles_.push_back(Access::make<Core>(cores_.back()));
  moderations_.push_back(plan.moderation);
  without_thread_.push_back(cores_.back().get());

  CoreHooks hooks;
  if (options_.on_start) hooks.on_start = [this, index] { options_.on_start(handles_[index]); };
  if (options_.on_turn) hooks.on_turn = [this, index] { return options_.on_turn(handles_[index]); };
  if (options_.on_exit) hooks.on_exit = [this, index] { options_.on_exit(handles_[index]); };
  cores_.back()->set_hooks(std::move(hooks));
}

void RuntimeState::start() {
  const auto unpin = [this] { placement_.unpin_this_thread(); };
  services_->log.start(services_.get(), unpin);
  // Not in the constructor, since the host's `on_log` may use the runtime.
  if (!cores_.front()->host_driven()) {
    for (const std::string& warning : placement_.plan().warnings) {
      services().log.write(LogLevel::warning, warning);
    }
  }
  closer_.start(unpin);
  housekeeper_.start(unpin);
  if (!config_.stats_socket.empty()) {
    stats_server_ = std::make_unique<StatsServer>(
        config_.stats_socket, *services_, [this] { return stats(); }, unpin);
  }
  std::vector<PinKeeper::Pin> pins;  // The threads start one at a time.
  const auto pin = [&](unsigned cpu) {
    pin_this_thread(cpu);
    pins.push_back({gettid(), cpu});
  };
  for (const auto& entry : pools_) entry.second->start(pin);
  for (const auto& core : cores_) {
    if (core->host_driven()) continue;
    core->start([&] { pin(core->plan().cpu); });
    std::erase(without_thread_, core.get());
    services().log.write(LogLevel::debug,
                         core->label() + " runs on CPU " + std::to_string(core->plan().cpu) +
                             " with " + std::to_string(core->plan().workers.size()) + " workers");
  }
  // A mask that `on_start` has chosen is the host's to keep. The kernel's is the whole cpuset.
  std::erase_if(pins, [](const PinKeeper::Pin& each) {
    const std::vector<unsigned> mask = affinity::affinity_of_thread(each.thread);
    return mask != std::vector{each.cpu} && mask != affinity::read_cpuset();
  });
  pins_.keep(std::move(pins));
}

void RuntimeState::stop() {
  close_queues();
  {
    const std::lock_guard lock(link_->mutex);
    link_->runtime = nullptr;
  }
  pins_.keep({});
  for (const auto& core : cores_) core->stop();
  for (const auto& entry : pools_) entry.second->stop();
  services_->slow_calls.set_hook({});
  stats_server_.reset();  // Only now, so that `cqrt top` can show what holds up a shutdown.

  std::map<ibv_context*, KnownDevice> devices;
  {
    const std::lock_guard lock(devices_mutex_);
    devices.swap(devices_);
  }
  for (const auto& entry : devices) {
    if (const auto events = entry.second.events.lock()) events->stop();
    if (const auto device = entry.second.state.lock()) device->drop_create_cq();
  }
  services_->events.stop();
  housekeeper_.stop();
  closer_.stop();
  services_->housekeeping.timers().clear();
  services_->log.stop();
}

void RuntimeState::close_queues() {
  registry_.shut();
  for (const auto& queue : registry_.all()) queue->close();

  const Duration nap = without_thread_.empty() ? waiters_grace : std::chrono::microseconds(200);
  Time grace_ends = Clock::now() + waiters_grace;
  for (bool awake = true; !registry_.wait_until_empty(awake ? Duration::zero() : nap);) {
    // The cores that have no thread are driven from here.
    awake = false;
    for (CoreState* const core : without_thread_) awake |= core->drive(UINT_MAX).awake;

    if (Clock::now() < grace_ends) continue;
    grace_ends = Clock::now() + waiters_grace;
    for (const auto& queue : registry_.all()) {
      const WaitList* const waiters = queue->consumer.waiters();
      if (waiters != nullptr && waiters->retained()) queue->consumer.discard();
    }
  }
}

/// Takes the lock, and returns the device if it is in use. One that is on its way out may still
/// have the async fd, and is first made to give it back.
std::shared_ptr<DeviceState> RuntimeState::find_device(ibv_context* context,
                                                       std::unique_lock<std::mutex>& lock) {
  for (std::shared_ptr<DeviceEvents> stopped; true;) {
    lock.lock();
    std::erase_if(devices_, [](const auto& entry) { return entry.second.events.expired(); });
    const auto known = devices_.find(context);
    if (known == devices_.end()) return nullptr;
    if (auto device = known->second.state.lock()) return device;
    std::shared_ptr<DeviceEvents> leaving = known->second.events.lock();
    if (!leaving || leaving == stopped) return nullptr;
    lock.unlock();  // It waits for `on_event`, which may attach too.
    stopped = std::move(leaving);
    stopped->stop();
  }
}

std::shared_ptr<DeviceState> RuntimeState::add_device(const std::shared_ptr<ibv_context>& context,
                                                      DeviceOptions options,
                                                      std::optional<unsigned> port) {
  std::shared_ptr<DeviceState> device;  // Outlives the lock: its destructor may wait for a handler.
  std::unique_lock lock(devices_mutex_, std::defer_lock);
  device = find_device(context.get(), lock);
  if (device) {
    const bool asks_for_more = options.on_event || options.create_cq ||
                               (options.read_events && !device->events()->handed_over());
    if (!asks_for_more) return device;
    throw make_error(EINVAL, device->label() +
                                 ": the context is already attached, and keeps its options; pass "
                                 "them to the first call only");
  }

  if (options.on_event) {
    services_->events.start(services_.get(), [this] { placement_.unpin_this_thread(); });
  }
  const bool read_events = options.read_events;
  device = std::make_shared<DeviceState>(context, services_, std::move(options));
  const auto vectors = static_cast<unsigned>(std::max(context->num_comp_vectors, 1));
  DevicePlacement placed = placement_.place_device(device->name(), vectors);
  if (port) device->port = *port;
  device->numa = placed.numa;
  for (const auto& core : cores_) {
    const unsigned index = core->index();
    device->vectors.push_back({core->host_driven() ? index % vectors : placed.vectors[index],
                               core->plan().vector.has_value()});
  }
  devices_[context.get()] = {device, device->events()};
  if (read_events) device->events()->start_reading();
  return device;
}

void RuntimeState::warn_if_far(const DeviceState& device) {
  const auto may_be_near = [&](const auto& core) {
    return core->host_driven() || core->plan().numa == device.numa;
  };
  if (!device.numa || std::ranges::any_of(cores_, may_be_near)) return;
  services().log.write(LogLevel::warning, "open() took " + device.label() +
                                              ", which is near NUMA node " +
                                              std::to_string(*device.numa) +
                                              ", and no core is: name it as the config's 'device'");
}

void RuntimeState::check_owns(const DeviceState* device, const std::string& label) const {
  if (device != nullptr && device->services() == services_) return;
  throw make_error(EINVAL, label +
                               ": the Device is empty or belongs to another Runtime; get one "
                               "from this runtime's open or attach");
}

std::shared_ptr<QueueState> RuntimeState::create_queue(const std::shared_ptr<DeviceState>& device,
                                                       QueueOptions options) {
  const std::uint64_t id = last_queue_id_.fetch_add(1, std::memory_order_relaxed) + 1;
  const std::string label = queue_label(id, options.name);
  check_owns(device.get(), label);
  check_queue_options(options, *device, label);
  CoreState& core = choose_core(cores_, options, device->numa, label);

  const unsigned depth = options.depth;
  const bool direct = options.direct;
  const bool timestamps = options.timestamps;
  const bool pooled = runs_in_pool(options, core);
  auto queue = std::make_shared<QueueState>(id, cores_[core.index()], pooled, std::move(options),
                                            core.tuning().ack_batch);
  if (direct) core.make_direct(*queue);
  Cq& cq = queue->cq;
  const auto create_cq = [&] { queue->create_cq(device, depth, direct, timestamps); };
  if (core.host_driven()) {
    create_cq();
  } else {
    placement_.with_memory_on(core.plan().numa, std::ref(create_cq));
  }
  if (!registry_.add(queue)) {
    cq.withdraw(cq.take_token()).destroy();
    throw make_error(ECANCELED, label + ": the Runtime is shutting down, and takes no new queue");
  }
  moderate(*queue, /*was_on=*/false);  // Only now, when no later change can miss the queue.
  device->events()->add_listener(cq.handle(), queue);
  core.attach(queue);
  return queue;
}

Stats RuntimeState::stats() {
  Stats stats;
  for (const auto& core : cores_) stats.cores.push_back(core->stats());
  for (CoreStats& core : stats.cores) {
    for (WorkerStats& worker : core.workers) {
      if (const auto queue = registry_.find(worker.queue_id)) worker.queue = queue->name();
    }
  }
  watchdog_.read(stats);
  services_->slow_calls.read(stats);
  services_->shared_receives.read(stats);
  stats.dropped_log_lines = services_->log.dropped();
  for (const auto& queue : registry_.all()) {
    if (queue->lifecycle.step() != CloseStep::done) stats.queues.push_back(queue->stats());
  }
  return stats;
}

}  // namespace cqrt::detail

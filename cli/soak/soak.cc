#include "cli/soak/soak.h"

#include <cqrt/runtime.h>
#include <cqrt/testing.h>

#include <algorithm>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "cli/soak/device_audit.h"
#include "cli/soak/episode.h"
#include "cli/soak/host_loop.h"
#include "cli/soak/meddler.h"
#include "cli/soak/process.h"
#include "cli/soak/server/server_episode.h"

namespace cqrt::soak {
namespace {

using Clock = Pulse::Clock;
using Seconds = std::chrono::duration<double>;

constexpr std::array wait_modes{WaitMode::event, WaitMode::busy, WaitMode::adaptive};
constexpr std::array wait_mode_names{"event", "busy", "adaptive"};
constexpr double warm_up_share = 0.1;
constexpr Seconds time_for_a_long_hang{6};
constexpr unsigned episodes_for_each_server = 3;
/// Room for one large endpoint or a few small ones, so that a wrong reservation overruns a CQ.
constexpr unsigned shallow_cq = 127;

/// A core with a pool, on four CPUs or more another without one, and last a spare with a pool.
Config random_config(const std::string& device, WaitMode wait, Dice& dice) {
  Config config{.device = device == "soft" ? "" : device, .wait = wait};
  config.max_spin = std::chrono::microseconds(dice.pick({5, 20, 50}));
  config.budget = dice.pick({16, 64, 256});
  config.ack_batch = dice.pick({1, 3, 64});
  const std::size_t cpus = allowed_cpus().size();
  config.cores.push_back({.workers = std::min<std::size_t>(cpus - 1, 2)});
  if (cpus >= 4) config.cores.emplace_back();
  CoreConfig& spare = config.cores.emplace_back();
  spare.workers = dice.pick({1, 2, 2});
  // If it shares the others' CPUs, its spinning would cost them a time slice for each wake-up.
  if (wait == WaitMode::busy && cpus < 8) spare.wait = WaitMode::adaptive;
  return config;
}

/// The last of cqrt's own cores, if it could borrow from another.
std::optional<unsigned> spare_core(std::span<const Core> cores) {
  while (!cores.empty() && cores.back().host_driven()) cores = cores.first(cores.size() - 1);
  if (cores.empty() || std::ranges::count(cores, cores.back().group(), &Core::group) < 2) return {};
  return cores.back().index();
}

/// The provider's habits, or random ones.
testing::SoftOptions soft_options(const std::string& like, Dice dice) {
  if (like.empty()) {
    return {.event_on_arming_non_empty = dice.one_in(2),
            .last_wqe_event = !dice.one_in(3),
            .flush_late_receives = dice.one_in(2)};
  }
  testing::SoftOptions options = testing::SoftOptions::like(like);
  options.cqs_lock_memory = false;  // The outcome must not depend on the user's RLIMIT_MEMLOCK.
  return options;
}

/// All that the threads of a run share. After a hang they keep it alive.
class Run {
 public:
  explicit Run(Options options)
      : tally(options.on_violation), options_(std::move(options)), pulses_(options_.drivers + 1) {}

  void play() {
    Dice dice(options_.seed);
    if (options_.config) return play_round(*options_.config, "", 1, dice);
    for (std::size_t mode = 0; mode < wait_modes.size() && !failed_; ++mode) {
      play_round(random_config(options_.device, wait_modes.at(mode), dice),
                 std::string("wait ") + wait_mode_names.at(mode) + ", ",
                 static_cast<double>(mode + 1) / wait_modes.size(), dice);
    }
  }

  /// Returns whether any thread has hung, and counts those that have.
  bool note_hangs() {
    bool any = false;
    for (const Pulse& pulse : pulses_) {
      if (const auto message = pulse.hung(options_.patience)) {
        tally.violation(Count::hangs, *message);
        any = failed_ = true;
      }
    }
    return any;
  }

  [[nodiscard]] Report report() const {
    Report report = tally.report();
    report.resident_kib_after_warm_up = warm_kib_;
    report.resident_kib_at_end = last_kib_;
    return report;
  }

  /// The fds of the CQs that the provider does not let cqrt destroy.
  [[nodiscard]] unsigned forfeited_fds() const { return forfeited_fds_; }

  Tally tally;

 private:
  /// One runtime's life, until `end` as a share of the whole run.
  struct Round {
    Runtime& runtime;
    Adapter& adapter;
    std::string label;
    double end;
  };

  [[nodiscard]] Seconds elapsed() const { return Clock::now() - start_; }

  void play_round(const Config& config, const std::string& label, double end, Dice& dice) {
    Pulse& pulse = pulses_.back();
    pulse.move_to(label + "main thread");
    pulse.beat("starting the runtime");
    {
      // The log would tell only of the faults that were injected.
      Runtime runtime(config,
                      {.host_cores = options_.config ? 0U : 1U,
                       .on_log = [](LogLevel, std::string_view) {},
                       .on_slow = [this](const SlowCall&) { tally.add(Count::slow_calls); }});
      std::optional<HostLoop> host_loop;
      if (!options_.config) host_loop.emplace(runtime.cores().back());
      std::optional<Meddler> meddler;
      if (options_.reconfigures) meddler.emplace(runtime, config, Dice(dice.roll()), tally);
      Adapter adapter =
          options_.device == "soft"
              ? Adapter(runtime, soft_options(options_.like, Dice(dice.roll())), tally)
              : Adapter(runtime, options_.device, options_.gid_index, tally);
      pulse.beat(nullptr);
      run_drivers({runtime, adapter, label, end}, dice);
      pulse.beat("waiting for port events");
      adapter.await_port_events();
      if (adapter.soft() != nullptr) audit_.add(*adapter.soft(), label + "the shared device");
      pulse.beat("stopping the runtime");
    }
    forfeited_fds_ += audit_.finish();
  }

  void run_drivers(const Round& round, Dice& dice) {
    std::vector<std::jthread> drivers;
    for (unsigned index = 0; index < options_.drivers; ++index) {
      drivers.emplace_back([this, &round, index, seed = dice.roll()] {
        try {
          drive(round, index, Dice(seed));
        } catch (const std::exception& error) {
          tally.violation(Count::other_violations, round.label + error.what());
          failed_ = true;
        }
        pulses_[index].beat(nullptr);
      });
    }
  }

  std::unique_ptr<Adapter> make_victim(const Round& round, const FaultPlan& plan, bool shallow,
                                       Dice& dice) {
    testing::SoftOptions options = soft_options(options_.like, Dice(dice.roll()));
    options.reuse_qp_numbers = plan.has(Fault::reused_qp_number);
    if (shallow) options.max_depth = shallow_cq;
    std::optional<Dice> delays;
    if (plan.has(Fault::late_events)) delays.emplace(dice.roll());
    if (options_.like.empty() && !options.reuse_qp_numbers && !delays && !shallow &&
        dice.one_in(2)) {
      return std::make_unique<Adapter>(round.runtime, "soft", std::nullopt, tally);
    }
    return std::make_unique<Adapter>(round.runtime, options, tally, delays);
  }

  void drive(const Round& round, unsigned index, Dice dice) {
    Pulse& pulse = pulses_[index];
    bool has_forfeited = false;
    for (std::uint64_t number = 0; number < options_.most_episodes && !failed_; ++number) {
      const bool on_soft = round.adapter.soft() != nullptr;
      const bool serves = (index + number + 1) % episodes_for_each_server == 0;
      const bool shallow = serves && on_soft && dice.one_in(2);
      const FaultPlan plan(on_soft, serves, Dice(dice.roll()));
      const std::string label = round.label + "driver " + std::to_string(index) + ", episode " +
                                std::to_string(number) + " (" + plan.describe() + ")";
      pulse.move_to(label);
      pulse.beat("opening a device");
      // Faults of a whole device go to this one, while the shared one must not notice.
      const auto victim =
          plan.needs_own_device() || shallow ? make_victim(round, plan, shallow, dice) : nullptr;
      Adapter& adapter = victim ? *victim : round.adapter;
      const Setting setting{
          .options = options_,
          .runtime = round.runtime,
          .adapter = adapter,
          .plan = plan,
          .tally = tally,
          .pulse = pulse,
          .spare_core = spare_core(round.runtime.cores()),
          // Where that leaks fds, once is enough for a driver.
          .may_refuse_destroys = adapter.allowances().repeats_destroy || (victim && !has_forfeited),
          .may_hang_for_long = options_.long_hangs && index + 1 == options_.drivers &&
                               options_.duration * round.end - elapsed() > time_for_a_long_hang};
      unsigned forfeited_cqs = 0;
      if (serves) {
        ServerEpisode(setting, label, dice.roll()).play();
      } else {
        const auto episode = std::make_shared<Episode>(setting, label, dice.roll());
        episode->play();
        forfeited_cqs = episode->forfeited_cqs();
      }
      has_forfeited |= forfeited_cqs != 0;
      if (victim) {
        pulse.beat("waiting for port events, or closing a device");
        victim->await_port_events();
        audit_.add(*victim->soft(), label, forfeited_cqs);
      }

      const double progress = elapsed() / options_.duration;
      if (index == 0 && progress >= warm_up_share && warm_kib_ == 0) warm_kib_ = resident_kib();
      if (progress >= round.end) break;
    }
    if (index == 0) last_kib_ = resident_kib();
  }

  const Options options_;
  const Clock::time_point start_ = Clock::now();
  std::deque<Pulse> pulses_;  // The drivers', and then the main thread's.
  DeviceAudit audit_{tally};
  unsigned forfeited_fds_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<std::uint64_t> warm_kib_ = 0;
  std::atomic<std::uint64_t> last_kib_ = 0;
};

}  // namespace

Report run(const Options& options) {
  // First, so that whatever libibverbs keeps open for good is not taken for a leak.
  testing::open_device(options.device).reset();
  const unsigned fds_before = count_open_fds();

  const auto shared = std::make_shared<Run>(options);
  std::packaged_task<void()> task([shared] { shared->play(); });
  std::future<void> played = task.get_future();
  std::thread thread(std::move(task));
  while (played.wait_for(std::chrono::milliseconds(250)) != std::future_status::ready) {
    if (shared->note_hangs()) {
      thread.detach();
      return shared->report();
    }
  }
  thread.join();
  played.get();

  const unsigned fds_allowed = fds_before + shared->forfeited_fds();
  if (const unsigned fds = count_open_fds(); fds > fds_allowed) {
    shared->tally.violation(Count::leaked_fds, "fds stayed open after the runtime had stopped",
                            fds - fds_allowed);
  }
  return shared->report();
}

}  // namespace cqrt::soak

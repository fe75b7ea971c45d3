#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/soak/checked_queue.h"
#include "cli/soak/connection.h"
#include "cli/soak/crowd.h"
#include "cli/soak/dice.h"
#include "cli/soak/endpoint_queue.h"
#include "cli/soak/setting.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// The whole life of a few queues and QPs: random steps, and then a teardown in random order. Each
/// step runs on the driver, in a handler, in a callback or on a core.
///
/// Thread: a driver's. Lifetime: make it with make_shared, since its callbacks share it.
class Episode : public std::enable_shared_from_this<Episode> {
 public:
  Episode(const Setting& setting, const std::string& label, std::uint64_t seed);

  /// Returns when all its queues have closed, and throws then if the device refused to set one up.
  void play();
  [[nodiscard]] unsigned forfeited_cqs() const { return stage_.forfeited_cqs; }

 private:
  static constexpr unsigned most_connections = 4;

  void take_step();
  void add_queue();
  void add_connection();
  void send(Connection& connection);
  void await_traffic();
  /// Until none is outstanding, or `enough` holds.
  void await_completions(const std::function<bool()>& enough);
  void end_connection(unsigned index, bool at_once, Action then);
  [[nodiscard]] bool traffic_flows() const { return traffic_flows_ && !hung_; }

  // In episode_teardown.cc.
  void tear_down();
  std::vector<Action> teardown_steps();
  void finish();

  // In episode_endpoints.cc.
  void add_endpoints();
  CheckedEndpoint& any_endpoint();
  bool fail_endpoint();
  void replace_endpoint();
  void await_endpoints();
  void close_endpoints(bool patiently);

  // In episode_lending.cc.
  void heat();
  void close_lent_queues();
  void cool();
  [[nodiscard]] Whereabouts queues_whereabouts() const;

  // In episode_faults.cc.
  void strike();
  void inject(Fault fault);
  void note_device_fault(Fault fault);
  void throw_from_handler();
  void fail_qp();
  void overrun();
  void fail_poll();
  void fail_arming();
  void fail_call();
  void hang();
  void resume();
  void await_lasting_faults();

  void run_somewhere(const Action& action);
  void consume(CheckedQueue& queue, std::span<const ibv_wc> entries, std::uint64_t time);
  /// Returns false if half the patience ran out. It drops leases meanwhile, because held ones could
  /// keep a queue paused.
  bool await(const char* activity, const std::function<bool()>& done);
  CheckedQueue& any_queue() { return *queues_.at(dice_.below(queue_count_)); }
  Connection& any_connection() { return *connections_.at(dice_.below(connection_count_)); }
  [[nodiscard]] std::span<const std::unique_ptr<CheckedQueue>> queues() const {
    return std::span(queues_).first(queue_count_);
  }
  [[nodiscard]] std::span<const std::unique_ptr<Connection>> connections() const {
    return std::span(connections_).first(connection_count_);
  }
  std::shared_ptr<Stage> shared_stage() { return {shared_from_this(), &stage_}; }

  const Setting setting_;
  Stage stage_;
  Dice dice_;
  const std::uint16_t tag_;
  const unsigned window_;
  const unsigned depth_;
  const bool hot_;  // It heats its queues before each step that would recall them.
  std::atomic<std::uint64_t> consumed_ = 0;  // Batches.
  bool traffic_flows_ = true;  // Nothing has been done that could keep a completion from coming.
  bool hung_ = false;
  bool struck_ = false;  // The plan's faults have been injected.
  unsigned queue_count_ = 0;
  unsigned connection_count_ = 0;
  std::array<std::unique_ptr<CheckedQueue>, OverlapDetector::most_queues> queues_;
  std::array<std::unique_ptr<Connection>, most_connections> connections_;
  std::array<bool, most_connections> ending_{};
  std::array<std::atomic<Connection*>, most_connections> routes_{};  // For other threads.
  std::unique_ptr<EndpointQueue> endpoints_;                         // These two may be null.
  std::unique_ptr<Crowd> crowd_;
};

}  // namespace cqrt::soak

#pragma once

#include <cqrt/connections.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

#include "cli/soak/dice.h"
#include "cli/soak/server/home.h"
#include "cli/soak/server/message_shelf.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// A SharedQueues with what its endpoints share, and the reference for its own two callbacks.
///
/// Thread: any. As on the Stage, each flag is set before the act. Lifetime: keep it until the stage
/// has settled.
class Server {
 public:
  /// What the device says when it is made to refuse a post. Nothing else gives this value.
  static constexpr int refusal = ENOLINK;
  static constexpr unsigned message_size = 64;

  /// Throws if the device refuses.
  Server(const std::shared_ptr<Stage>& the_stage, bool with_srq, Dice dice);

  /// For a callback to capture. The stage does not settle until cqrt has destroyed every copy.
  [[nodiscard]] std::shared_ptr<void> ticket() const;
  [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }
  [[nodiscard]] bool movable() const { return movable_; }

  /// Throws what SharedQueues::open throws.
  [[nodiscard]] Endpoint open(EndpointOptions options) const;
  Home& home_of(const Endpoint& endpoint);
  [[nodiscard]] std::vector<Home*> homes();
  /// Whether some receive may have been filled and never reported.
  [[nodiscard]] bool loses_entries();

  void close();
  /// For the driver, since it waits.
  void destroy();
  [[nodiscard]] bool closing() const { return closing_; }
  [[nodiscard]] bool closed() const { return closed_; }

  /// Throws if the episode has asked for that. A callback calls it last.
  void throw_if_asked();
  /// A lasting fault that `on_error` must hear of and has not. Empty if there is none.
  [[nodiscard]] std::string owed();
  /// For when the stage has settled.
  void finish();
  /// False while anything that was made on the PD is left.
  bool free_pd();

  Stage& stage;
  MessageShelf shelf;
  SharedReceives receives;                   ///< May be empty.
  std::atomic<std::uint64_t> callbacks = 0;  ///< Relaxed. Shows that the episode is not stuck.
  std::atomic<bool> hung = false;            ///< Cleared after the hang has ended.
  std::atomic<int> throws_asked = 0;
  std::atomic<unsigned> failed_qps = 0;
  /// How often the device was told to refuse a post, which any endpoint may then meet.
  std::atomic<unsigned> refusals = 0;
  std::atomic<unsigned> refusals_blamed = 0;
  std::atomic<bool> refuses_receives = false;

 private:
  [[nodiscard]] bool explains(int code);
  [[nodiscard]] bool heard(const Home& home, int code);
  void on_error(const Error& error);
  void on_closed();

  const std::shared_ptr<Stage> shared_stage_;
  const bool movable_;
  std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd_;  // Its own, so that a leak keeps it busy.
  std::atomic<bool> closing_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<unsigned> throws_ = 0;
  std::atomic<unsigned> throws_heard_ = 0;
  std::atomic<unsigned> overruns_heard_ = 0;

  std::mutex errors_mutex_;
  std::vector<Error> lasting_errors_;
  std::mutex homes_mutex_;
  std::deque<Home> homes_;
  mutable std::shared_mutex handle_mutex_;  // Only keeps `destroy` from the other calls.
  bool destroyed_ = false;
  SharedQueues queues_;
};

}  // namespace cqrt::soak

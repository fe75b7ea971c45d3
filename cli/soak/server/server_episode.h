#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cli/soak/dice.h"
#include "cli/soak/server/link.h"
#include "cli/soak/server/server.h"
#include "cli/soak/setting.h"
#include "cli/soak/stage.h"

namespace cqrt::soak {

/// The whole life of a server that is built on SharedQueues: random steps, faults, more steps and a
/// close. Like a client that reconnects, it replaces a link from that link's `on_closed`, which is
/// when the old QP's number is likeliest to come back.
///
/// Thread: a driver's.
class ServerEpisode {
 public:
  /// Throws if the device refuses.
  ServerEpisode(const Setting& setting, const std::string& label, std::uint64_t seed);

  /// Returns when cqrt has let go of all that it was given.
  void play();

 private:
  using Step = std::function<void()>;

  void take_step();
  void add_link();
  void send(Peer& peer);
  void send_from_everywhere(Peer& peer);
  void miss_deadline(Peer& peer);
  void end(Peer& peer);
  void await_rest();
  void tear_down();
  void finish();

  // In server_episode_faults.cc.
  void inject(Fault fault);
  void fail_qp(Peer& peer);
  void overrun(Peer& peer);
  void fail_arming();
  void fail_call(Fault fault, const std::string& call);
  void refuse_post(Peer& peer);
  void resume();

  void run_somewhere(const Step& step);
  /// Returns false if nothing happened for half the patience. It drops messages meanwhile, because
  /// held ones keep their senders waiting.
  bool await(const char* activity, const std::function<bool()>& done);
  [[nodiscard]] std::vector<Link*> links() const;
  /// Prefers one that is sound. Null if none has ever been connected.
  Peer* any_peer();

  const Setting setting_;
  const std::shared_ptr<Stage> stage_;
  Dice dice_;
  Server server_;
  bool struck_ = false;    // The plan's faults have been injected.
  bool stranded_ = false;  // A wait has failed, and so would the next.
  const std::uint64_t link_seed_;
  std::atomic<unsigned> links_begun_ = 0;
  mutable std::mutex mutex_;  // Guards the list.
  std::vector<std::unique_ptr<Link>> links_;
  std::jthread helper_;  // Assigning to it waits for its last job.
};

}  // namespace cqrt::soak

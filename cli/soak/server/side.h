#pragma once

#include <cqrt/connections.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <utility>

#include "cli/soak/server/health.h"
#include "cli/soak/server/home.h"
#include "cli/soak/server/server.h"

namespace cqrt::soak {

using Region = std::unique_ptr<ibv_mr, int (*)(ibv_mr*)>;
using Time = std::chrono::steady_clock::time_point;

/// One endpoint of a server, as its sends, receives and timer see it. It has the checks that apply
/// to every callback, post and completion.
///
/// Thread: any.
class Side {
 public:
  /// Checks that a callback of the endpoint's queue may run here and now.
  class Scope {
   public:
    /// One that is the endpoint's `own` must also come before its `on_closed`.
    Scope(Side& side, bool own);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Home* home_ = nullptr;
  };

  /// Its callbacks wait for `opening`, which whoever opens it holds until `ready` is set.
  Side(Server& the_server, Health& the_health, std::recursive_mutex& opening, std::uint64_t the_id)
      : server(the_server),
        stage(server.stage),
        health(the_health),
        id(the_id),
        opening_(opening) {}

  void violation(Count count, const std::string& message, std::uint64_t amount = 1) const;
  /// Throws if the device refuses.
  [[nodiscard]] Region register_memory(void* address, std::size_t length) const;

  /// Returns whether the post was accepted. `request` is a send's or a receive's.
  template <typename Request>
  bool post(Operation& operation, const Request& request, Time deadline) {
    const bool too_late = refuses_posts_;
    return judge_post(endpoint.post(operation, request, deadline), too_late);
  }
  /// Checks what can be told from a completion alone. With `must_miss`, only the deadline could
  /// have ended the operation.
  void judge_status(const ibv_wc& completion, Time deadline, bool must_miss);

  void close();
  void shutdown(std::chrono::nanoseconds linger);
  /// For when the partner has gone, which gives it no reason that it did not have.
  void hang_up();
  /// Whether a shutdown has promised to let its sends finish.
  [[nodiscard]] bool lingers() const { return lingers_ && health.has_one_reason(); }

  /// Whether cqrt can know of each send that had its effect.
  [[nodiscard]] bool knows_every_effect() const;

  Server& server;
  Stage& stage;
  Health& health;
  const std::uint64_t id;  ///< Its index in the server is the last 8 bits.
  Endpoint endpoint;       ///< These two stay empty if `open` failed.
  Home* home = nullptr;
  std::atomic<bool> ready = false;
  std::atomic<bool> closed = false;
  std::atomic<bool> posted_bad_opcode = false;  ///< Set before the post.

 private:
  bool judge_post(std::error_code refusal, bool too_late);

  std::recursive_mutex& opening_;
  std::atomic<bool> refuses_posts_ = false;  // Set after the call that has that effect.
  std::atomic<bool> lingers_ = false;
};

}  // namespace cqrt::soak

#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <utility>

#include "cli/soak/server/home.h"
#include "cli/soak/server/server.h"

namespace cqrt::soak {

/// The reference for "it fails only for a reason", for two endpoints that are connected. What ends
/// one may fail the other's requests, so they share their reasons.
///
/// Thread: any. A reason is added before the act that gives it.
class Health {
 public:
  Health(Server& server, std::string name) : server_(server), name_(std::move(name)) {}

  void add_home(const Home& home) { homes_.at(homes_.front() == nullptr ? 0 : 1) = &home; }

  /// A reason for which it may fail. One that has passed harmlessly can be taken back.
  void add_risk() { ++reasons_; }
  void remove_risk() { --reasons_; }
  /// A reason for which it must close.
  void doom() {
    add_risk();
    doomed_ = true;
  }

  [[nodiscard]] bool sound() const { return reasons() == 0; }
  /// Whether the caller's reason is the only one, so that its exact outcome is known.
  [[nodiscard]] bool has_one_reason() const { return reasons() == 1 && server_.refusals == 0; }
  [[nodiscard]] bool must_close() const;

  /// Enters a failure, which is a violation unless there is a reason for it.
  void explain(const std::string& symptom);
  /// Enters a completion that tells of the refusal which the device was asked for.
  void note_refusal() { saw_refusal_ = true; }
  /// Enters a request that the device took and that then failed. If there is a reason for that
  /// besides a refusal, a refused request behind it is flushed like any other.
  void note_failure() {
    if (reasons() > 1) refusal_overtaken_ = true;
  }
  void finish() const;

  /// The adapter was hung while it closed, and so may never have flushed it.
  std::atomic<bool> closed_in_hang = false;

 private:
  [[nodiscard]] unsigned reasons() const;

  Server& server_;
  const std::string name_;
  std::array<std::atomic<const Home*>, 2> homes_{};
  std::atomic<unsigned> reasons_ = 0;
  std::atomic<bool> doomed_ = false;
  std::atomic<bool> saw_refusal_ = false;
  std::atomic<bool> refusal_overtaken_ = false;
  std::mutex mutex_;
  std::string blamed_on_refusal_;
};

}  // namespace cqrt::soak

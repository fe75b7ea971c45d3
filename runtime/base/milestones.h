#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "runtime/base/lists.h"

namespace cqrt::detail {

/// Something to do when a count has reached `position`.
class Milestone {
 public:
  Milestone() = default;
  Milestone(const Milestone&) = delete;
  Milestone& operator=(const Milestone&) = delete;

  /// The list does not touch the milestone again, so it may delete itself or join another list.
  virtual void pass() noexcept = 0;

  Milestone* next = nullptr;
  std::uint64_t position = 0;

 protected:
  ~Milestone() = default;
};

/// Milestones, which pass in the order added.
///
/// Thread: one at a time. Lifetime: all must have passed before it is destroyed.
class Milestones {
 public:
  static constexpr std::uint64_t end = UINT64_MAX;

  /// Allocates nothing.
  void add(std::uint64_t position, Milestone& milestone) {
    milestone.position = position;
    milestones_.push(milestone);
  }
  void add(std::uint64_t position, std::function<void()> action) {
    add(position, *new Action(std::move(action)));
  }
  [[nodiscard]] bool empty() const { return milestones_.empty(); }
  [[nodiscard]] std::uint64_t next() const { return empty() ? end : milestones_.front()->position; }

  /// Passes those that are due at `count`, which is all of them at `end`.
  void pass(std::uint64_t count) {
    while (!empty() && next() <= count) milestones_.pop()->pass();
  }

 private:
  class Action final : public Milestone {
   public:
    explicit Action(std::function<void()> function) : function_(std::move(function)) {}

    void pass() noexcept override {
      const std::unique_ptr<Action> self(this);
      function_();
    }

   private:
    std::function<void()> function_;
  };

  Fifo<Milestone> milestones_;
};

}  // namespace cqrt::detail

#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

namespace cqrt::soft {

/// The calls that can be made to fail. Control calls come first.
enum class Call : std::uint8_t {
  query_device,
  alloc_pd,
  dealloc_pd,
  reg_mr,
  dereg_mr,
  create_comp_channel,
  destroy_comp_channel,
  create_cq,
  resize_cq,
  modify_cq,
  destroy_cq,
  create_srq,
  destroy_srq,
  create_qp,
  modify_qp,
  query_qp,
  destroy_qp,
  post_send,
  post_recv,
  post_srq_recv,
  poll_cq,
  req_notify_cq,
  get_cq_event,
  get_async_event,
};

/// The faults that a test has planned for a device. A call that none concerns pays one load.
///
/// Thread: any.
class Faults {
 public:
  /// The errno value that this call must fail with, or 0. Arming passes its CQ, for the hook.
  int check(Call call, ibv_cq* arming = nullptr) {
    // Relaxed: a set bit leads to the mutex, which orders the rest.
    if ((watched_.load(std::memory_order_relaxed) & bit(call)) == 0) [[likely]] {
      return 0;
    }
    return apply(call, arming);
  }
  /// As check(), for the calls that still do their work on a dead device.
  int check_planned(Call call);

  [[nodiscard]] bool dead() const { return dead_; }

  void kill();
  void fail_call(unsigned nth, int error, const std::string& name);
  void before_arming(std::function<void(ibv_cq*)> hook);

 private:
  static constexpr std::uint32_t bit(Call call) { return 1U << static_cast<unsigned>(call); }
  static std::uint32_t calls_named(const std::string& name);
  int apply(Call call, ibv_cq* arming);
  void update_watched();

  std::atomic<std::uint32_t> watched_ = 0;
  std::atomic<bool> dead_ = false;

  std::mutex mutex_;
  std::uint32_t counted_calls_ = 0;
  unsigned countdown_ = 0;
  int error_ = 0;
  std::shared_ptr<std::function<void(ibv_cq*)>> arming_hook_;
};

}  // namespace cqrt::soft

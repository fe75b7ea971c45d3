#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/soft/device.h"
#include "runtime/soft/wire.h"
#include "sim/fabric/service.h"
#include "sim/wire/inbox.h"
#include "sim/wire/link.h"
#include "sim/wire/qp_numbers.h"

namespace cqrt::sim {

/// Joins one context to the fabric. It starts with the context's first QP.
///
/// A thread that polls an empty CQ takes the packets that have come, so busy programs need no
/// system call. Otherwise a peer wakes the wire's own thread, so a request is carried out whatever
/// its target is doing.
///
/// Thread: the device's mutex guards it, and a call needs that mutex unless it says otherwise.
class Wire final : public soft::Wire {
 public:
  Wire(soft::Device& device, Duration delay) : delay(delay), device_(device) {}

  std::unique_ptr<soft::WireEnd> attach(soft::Qp& qp) override;
  /// Null if no context has that number. Throws Error.
  std::shared_ptr<Link> link_to(std::uint32_t qp_number);
  /// False for the QPs that a child of fork() has inherited.
  [[nodiscard]] bool is_running() const { return service_ != nullptr; }
  void set_alarm(Time time, const soft::Qp& qp);

  /// Returns the result of `poll`, which gives `empty` for an empty CQ. Not under the mutex.
  template <typename Poll>
  int poll(int empty, const Poll& poll) {
    // Before the poll, so that it finds the entry of a message whose sender has its completion.
    const bool behind = is_behind();
    const int result = poll();
    if (result != empty) return result;
    // Relaxed: it is only a hint, and may lose counts.
    empty_polls_.store(empty_polls_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (!behind) return result;
    catch_up();
    return poll();
  }
  /// Takes the packets that have come. Not under the mutex.
  void catch_up();
  /// Also takes the answers to `qp` that the inbox does not show yet. Not under the mutex.
  void catch_up(ibv_qp* qp);
  /// The program may stop polling. Not under the mutex.
  void expect_sleep();

  /// Leaves the fabric, as if the process had died. Not under the mutex.
  void stop();
  /// Leaves the links and the thread to the parent, and lets a new QP start afresh.
  void forget_after_fork();

  const Duration delay;

 private:
  /// The upper half of a key. The lower one is a listener's index, a link's slot or a QP's number.
  enum class Source : std::uint8_t { listener, link, qp };
  static Service::Key key_of(Source source, std::uint64_t index) {
    return static_cast<Service::Key>(source) << 32U | index;
  }

  void start();
  void leave();
  bool serve(std::span<const Service::Key> ready);
  void attend(Service::Key key, soft::Followup& followup);
  void set_bell(bool polling);

  [[nodiscard]] bool is_behind() const;
  void drain(soft::Followup& followup);

  std::shared_ptr<Link> make_link(Socket socket);
  void add(const std::shared_ptr<Link>& link);
  void remove(Link& link, soft::Followup& followup);

  soft::Device& device_;
  std::unique_ptr<detail::OwnedFd> inbox_file_;
  std::shared_ptr<Inbox> inbox_;
  QpNumbers numbers_;
  std::vector<std::shared_ptr<Link>> links_;  ///< By slot.
  std::vector<std::uint32_t> free_slots_;
  std::unordered_map<std::uint32_t, std::shared_ptr<Link>> called_;  ///< By block.
  std::uint64_t bells_ = 0;
  Time polling_until_ = Time::min();
  std::unique_ptr<Service> service_;

  // What a poll reads without the mutex. All but the last are sequentially consistent.
  /// Of the inbox. Its first store comes after that of `inbox_`.
  alignas(cache_line) std::atomic<std::uint32_t> words_in_use_ = 0;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> polling_ = false;  ///< What the bell says.
  alignas(cache_line) std::atomic<std::uint64_t> empty_polls_ = 0;
};

}  // namespace cqrt::sim

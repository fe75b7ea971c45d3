#pragma once

#include <cqrt/batch.h>
#include <cqrt/entries.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "benchmarks/remote/spec.h"
#include "benchmarks/remote/tally.h"
#include "benchmarks/remote/wire.h"
#include "benchmarks/workload/cache_aligned.h"
#include "benchmarks/workload/sequence_check.h"

namespace cqrt::bench::remote {

/// The data path of one core: keeps its QPs full, or plays ping-pong on them, and checks the
/// sequence number of every completion.
///
/// Thread: the core's, apart from the constructor and `add`.
class alignas(cache_line) Traffic {
 public:
  /// `on_change` is called when a client has finished, and on a failure.
  Traffic(const Spec& spec, Role role, std::function<void()> on_change);

  /// Takes QP `number` of the measurement, and fills its part of `memory`.
  void add(ibv_qp* qp, unsigned number, const ibv_mr& memory);

  /// Posts the receives of connected QPs. From now on a listener answers.
  void prepare(Region peer);
  void start();
  /// Ends a timed run at the next signalled request.
  void wind_down();
  /// Touches no QP after this.
  void halt() { active_ = false; }

  void handle(Batch batch);
  void handle(Entries entries);
  void look_at_memory();
  void fail(const std::string& reason);

  void add_to(Tally& tally) const;
  /// After the traffic: fails unless the first message of each QP is what the peer sent.
  void check_payload();
  /// What `check_payload` would fail with now; empty if nothing.
  [[nodiscard]] std::string payload_fault() const;

 private:
  struct Lane {
    ibv_qp* qp = nullptr;
    unsigned number = 0;
    std::uint64_t tag = 0;  // The low bits of its wr_ids.
    char* outgoing = nullptr;
    char* incoming = nullptr;
    std::uint64_t remote = 0;
    std::uint64_t limit = 0;
    std::uint64_t posted = 0;
    std::uint64_t signalled = 0;
    std::uint64_t next_signal = 0;  // The value of `posted` after the next signalled request.
    std::uint64_t confirmed = 0;
    std::uint64_t receives_posted = 0;
    std::uint64_t arrived = 0;  // At a client that uses credits, these are the credits.
    Time posted_at{};
    bool finished = false;
    SequenceCheck sends{1};
    SequenceCheck receives{1};
  };

  /// Takes at least one completion, in a single pass.
  void handle_each(const auto& completions);
  void note(Lane& lane, const auto& completion);
  void note_answer(const Lane& lane);
  void advance(Lane& lane);
  void post_sends(Lane& lane);
  void post_list(Lane& lane, std::uint64_t count);
  void post_receives(Lane& lane);
  void post_credits(Lane& lane);
  [[nodiscard]] bool busy(const Lane& lane) const;
  [[nodiscard]] std::uint64_t offset_of(std::uint64_t sequence) const {
    return (sequence & slot_mask_) * spec_.slot_bytes();
  }

  const Spec spec_;
  const Role role_;
  const std::uint64_t slot_mask_;
  const unsigned send_flags_;
  const std::uint32_t receive_depth_;
  const std::uint32_t credit_size_;  // Zero without credits.
  std::function<void()> on_change_;
  AlignedVector<Lane> lanes_;
  AlignedVector<ibv_send_wr> send_list_;
  AlignedVector<ibv_sge> send_buffers_;
  AlignedVector<ibv_recv_wr> receive_list_;
  AlignedVector<ibv_sge> receive_buffers_;
  bool active_ = false;
  std::size_t finished_lanes_ = 0;
  std::uint64_t completions_ = 0;
  Time started_ = Time::max();
  Time finished_ = Time::min();
  Latencies latencies_;
  Faults faults_;
};

}  // namespace cqrt::bench::remote

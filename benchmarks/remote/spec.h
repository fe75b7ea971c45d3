#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace cqrt::bench::remote {

enum class Operation : std::uint8_t { send, write, write_imm, read };
enum class Metric : std::uint8_t { bandwidth, latency };
enum class Waiting : std::uint8_t { polling, events, adaptive };

/// The client starts every transfer. The listener is its target, and answers in a ping-pong.
enum class Role { client, listener };

/// One measurement, as the client asks for it.
struct Spec {
  Operation operation = Operation::send;
  Metric metric = Metric::bandwidth;
  Waiting waiting = Waiting::polling;
  std::uint32_t size = 1;
  std::uint32_t qps = 1;  ///< In all; they are dealt out to the cores in turn.
  std::uint32_t cores = 1;
  std::uint32_t tx_depth = 1;
  std::uint32_t rx_depth = 1;
  std::uint32_t post_list = 1;
  std::uint32_t signal_interval = 1;
  std::uint32_t inline_size = 0;
  std::uint32_t reads_in_flight = 1;
  std::uint32_t iterations = 1;  ///< For each QP. Zero exactly when there is a duration.
  std::uint32_t duration_ms = 0;
  bool iwarp = false;    ///< Not sent: each end sees it from its own device.
  bool entries = false;  ///< Nor this: each end chooses whether its handler is `on_entries`.

  bool operator==(const Spec&) const = default;

  [[nodiscard]] bool ping_pong() const {
    return metric == Metric::latency && operation != Operation::read;
  }
  [[nodiscard]] bool posts_sends(Role role) const { return role == Role::client || ping_pong(); }
  [[nodiscard]] bool posts_receives(Role role) const {
    return (operation == Operation::send || operation == Operation::write_imm) &&
           (role == Role::listener || ping_pong());
  }
  /// A plain write completes nothing at its target, so a ping-pong has to watch the last byte.
  [[nodiscard]] bool watches_memory() const { return ping_pong() && operation == Operation::write; }
  /// Whether the payload ends up at this end.
  [[nodiscard]] bool gets_data(Role role) const {
    return ping_pong() || (role == Role::client) == (operation == Operation::read);
  }

  /// On iWARP a message that finds no receive ends the connection. In a stream, the listener
  /// therefore sends a credit, a 1-byte message, for every `credit_size` receives that it reposts.
  [[nodiscard]] bool uses_credits() const {
    return iwarp && !ping_pong() && posts_receives(Role::listener);
  }
  static constexpr std::uint32_t max_credits = 4;  ///< In flight on one QP.
  [[nodiscard]] std::uint32_t credit_size() const {
    return (rx_depth + max_credits - 1) / max_credits;
  }
  /// The most requests that a QP of this end has posted; zero if it posts none.
  [[nodiscard]] std::uint32_t send_depth(Role role) const;
  [[nodiscard]] std::uint32_t receive_depth(Role role) const;

  /// Each QP sends from one ring of slots and receives into another. As in perftest, small
  /// messages take turns on a page's cache lines, so that the adapter does not queue on one line.
  [[nodiscard]] std::uint64_t slot_bytes() const { return (std::uint64_t{size} + 63) / 64 * 64; }
  [[nodiscard]] std::uint64_t slots() const;  ///< A power of two.
  [[nodiscard]] std::uint64_t ring_bytes() const { return slots() * slot_bytes(); }
  [[nodiscard]] std::uint64_t buffer_bytes() const { return 2 * ring_bytes() * qps; }
  /// What one QP can put in its CQ: a failure flushes unsignalled requests too.
  [[nodiscard]] std::uint64_t cq_entries_per_qp(Role role) const;
  /// The buffers, and an estimate of what the device allocates for the queues.
  [[nodiscard]] std::uint64_t listener_mib() const;
};

inline constexpr std::array operations{Operation::send, Operation::write, Operation::write_imm,
                                       Operation::read};

/// As perftest names its programs: "send_bw", "read_lat".
std::string test_name(Operation operation, Metric metric);
/// The flags that would ask for it again, apart from the size.
std::string describe(const Spec& spec);

/// What a listener grants to whoever connects.
struct Limits {
  std::uint32_t qps = 256;
  std::uint32_t memory_mib = 1024;
  std::uint32_t seconds = 3600;
};

/// What the device of one end can do.
struct DeviceLimits {
  std::uint64_t message_bytes = 0;
  std::uint64_t queue_depth = 0;
  std::uint64_t cq_depth = 0;
  std::uint64_t reads_in_flight = 0;
  bool immediate_data = true;
};

// Each throws std::invalid_argument, with the flag to change. The last two need a spec that has
// passed the first.
void check(const Spec& spec);
void check(const Spec& spec, const Limits& limits);
void check(const Spec& spec, Role role, const DeviceLimits& device);

}  // namespace cqrt::bench::remote

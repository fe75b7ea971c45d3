#include "runtime/monitor/wire.h"

#include <cerrno>
#include <concepts>
#include <type_traits>
#include <utility>

#include "runtime/base/errors.h"

namespace cqrt::detail {
namespace {

constexpr std::string_view magic = "cqrtstat";
constexpr std::size_t largest_body = std::size_t{1} << 30U;

template <typename Value, typename Type>
concept Is = std::same_as<std::remove_const_t<Value>, Type>;

// One list of fields serves both directions. Add only at the end of a list.

void fields(Is<Histogram> auto& histogram, auto& code) { code(histogram.buckets, histogram.sum); }

void fields(Is<StuckCallback> auto& stuck, auto& code) { code(stuck.queue, stuck.time); }

void fields(Is<ListedEndpoint> auto& endpoint, auto& code) {
  auto& stats = endpoint.stats;
  code(endpoint.name, endpoint.qp_num, stats.sends, stats.post_calls, stats.waits, stats.messages,
       stats.outstanding, stats.waiting, stats.messages_held);
}

void fields(Is<ListedReceives> auto& receives, auto& code) {
  auto& stats = receives.stats;
  code(receives.id, receives.name, stats.buffers, stats.posted, stats.held, stats.messages,
       stats.refills, stats.shortages, stats.low_water, stats.running_low);
}

void fields(Is<SlowCall> auto& call, auto& code) {
  code(call.queue_id, call.queue, call.thread, call.waited, call.ran, call.ended);
}

void fields(Is<WorkerStats> auto& worker, auto& code) {
  code(worker.cpu, worker.working, worker.spinning, worker.asleep, worker.cpu_time, worker.queue_id,
       worker.queue);
}

void fields(Is<QueueStats> auto& queue, auto& code) {
  code(queue.id, queue.name, queue.core, queue.completions, queue.errors, queue.events,
       queue.ack_calls, queue.budget_exhaustions, queue.stalls, queue.stalled, queue.ring_fill,
       queue.ring_size, queue.handoff_delay, queue.handler_time);
  // Release 0.1.0 sends no more, and its queues never leave their cores.
  if constexpr (std::same_as<decltype(queue), QueueStats&>) queue.holder_core = queue.core;
  code(queue.holder, queue.holder_core, queue.loans, queue.moves, queue.cq_wait, queue.slow_calls,
       queue.endpoints, queue.busiest_endpoints);
}

void fields(Is<CoreStats> auto& core, auto& code) {
  code(core.index, core.cpu, core.group, core.working, core.spinning, core.asleep, core.completions,
       core.wakeups, core.empty_wakeups, core.queues, core.hot_queues, core.spin_window,
       core.batch_size, core.handoff_delay_ns, core.handler_time_ns, core.stuck);
  // Release 0.1.0 sends no more.
  if constexpr (std::same_as<decltype(core), CoreStats&>) core.pool = core.index;
  code(core.cq_wait_ns, core.pool, core.workers);
}

void fields(Is<Snapshot> auto& snapshot, auto& code) {
  std::uint64_t spare = 0;  // Release 0.1 sends a number here, which nothing reads.
  auto& stats = snapshot.stats;
  code(snapshot.pid, snapshot.program, snapshot.started, snapshot.uptime, stats.cores, stats.queues,
       spare, stats.dropped_log_lines, stats.on_event_stuck, stats.log_stuck, stats.slow_limit,
       stats.slow_calls, stats.latest_slow_calls, stats.shared_receives);
}

template <typename Value>
concept Record = std::is_aggregate_v<Value>;

using ErrorCounts = decltype(QueueStats::errors);

class Writer {
 public:
  explicit Writer(std::string& bytes) : bytes_(bytes) {}

  void operator()(const auto&... values) { (put(values), ...); }

 private:
  void put(std::uint64_t number) {
    for (; number >= 0x80; number >>= 7U) bytes_ += static_cast<char>(number | 0x80U);
    bytes_ += static_cast<char>(number);
  }
  void put(std::chrono::nanoseconds time) { put(static_cast<std::uint64_t>(time.count())); }
  void put(std::chrono::system_clock::time_point time) { put(time.time_since_epoch()); }
  void put(Holder holder) { put(static_cast<std::uint64_t>(holder)); }
  void put(const std::optional<unsigned>& number) { put(number ? *number + std::uint64_t{1} : 0); }
  void put(const std::string& text) {
    put(text.size());
    bytes_ += text;
  }
  void put(const ErrorCounts& errors) {
    put(errors.size());
    for (const auto& [status, count] : errors) (*this)(static_cast<std::uint64_t>(status), count);
  }
  template <typename Item>
  void put(const std::vector<Item>& list) {
    put(list.size());
    for (const Item& item : list) put(item);
  }
  void put(const Record auto& record) {
    const std::size_t start = bytes_.size();
    fields(record, *this);
    std::string size;
    Writer(size).put(bytes_.size() - start);
    bytes_.insert(start, size);
  }

  std::string& bytes_;
};

Error damaged() { return make_error(EPROTO, "its answer is damaged; try again"); }

class Reader {
 public:
  explicit Reader(std::string_view bytes) : bytes_(bytes) {}

  void operator()(auto&... values) { ((bytes_.empty() ? void() : get(values)), ...); }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > bytes_.size()) throw damaged();
    return std::exchange(bytes_, bytes_.substr(size)).substr(0, size);
  }
  std::uint64_t number() {
    std::uint64_t result = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = static_cast<unsigned char>(take(1).front());
      result |= (byte & 0x7fU) << shift;
      if (byte < 0x80) return result;
    }
    throw damaged();
  }

  template <std::integral Number>
  void get(Number& into) {
    into = static_cast<Number>(number());
  }
  void get(std::chrono::nanoseconds& time) {
    const auto count = static_cast<std::int64_t>(number());
    time = std::chrono::nanoseconds(count < 0 ? 0 : count);
  }
  void get(std::chrono::system_clock::time_point& time) {
    std::chrono::nanoseconds since_epoch{};
    get(since_epoch);
    time = std::chrono::system_clock::time_point(since_epoch);
  }
  void get(Holder& holder) { holder = static_cast<Holder>(number()); }  // Perhaps a later one.
  void get(std::optional<unsigned>& into) {
    if (const std::uint64_t value = number(); value != 0) into = static_cast<unsigned>(value - 1);
  }
  void get(std::string& text) { text = take(number()); }
  void get(ErrorCounts& errors) {
    constexpr std::uint64_t statuses = 32;  // What ibv_wc_status can hold.
    for (std::uint64_t left = number(); left != 0; --left) {
      const std::uint64_t status = number();
      errors[status < statuses ? static_cast<ibv_wc_status>(status) : IBV_WC_GENERAL_ERR] +=
          number();
    }
  }
  template <typename Item>
  void get(std::vector<Item>& list) {
    for (std::uint64_t left = number(); left != 0; --left) get(list.emplace_back());
  }
  void get(Record auto& record) {
    Reader inner(take(number()));
    if (inner.bytes_.empty()) throw damaged();
    fields(record, inner);
  }

  std::string_view bytes_;
};

void set_word_at(std::string& bytes, std::size_t offset, std::size_t word) {
  for (unsigned shift = 0; shift < 32; shift += 8) {
    bytes[offset++] = static_cast<char>(word >> shift);
  }
}

std::size_t word_at(std::string_view bytes, std::size_t offset) {
  std::size_t word = 0;
  for (std::size_t index = 4; index-- != 0;) {
    word = word << 8U | static_cast<unsigned char>(bytes[offset + index]);
  }
  return word;
}

}  // namespace

std::string encode(const Snapshot& snapshot) {
  std::string message(magic);
  message.resize(wire_header_size);
  Writer writer(message);
  writer(snapshot);
  set_word_at(message, magic.size(), wire_version);
  set_word_at(message, magic.size() + 4, message.size() - wire_header_size);
  return message;
}

std::size_t message_size(std::string_view header) {
  if (header.size() < wire_header_size || !header.starts_with(magic)) {
    throw make_error(EPROTO,
                     "what answers is not cqrt; give the path in the daemon's stats_socket");
  }
  if (const std::size_t version = word_at(header, magic.size()); version != wire_version) {
    throw make_error(EPROTONOSUPPORT, "it speaks version " + std::to_string(version) +
                                          " and this command version " +
                                          std::to_string(wire_version) +
                                          "; use the `cqrt` that came with the daemon's library");
  }
  const std::size_t body = word_at(header, magic.size() + 4);
  if (body == 0 || body > largest_body) throw damaged();
  return wire_header_size + body;
}

Snapshot decode(std::string_view message) {
  if (message_size(message) != message.size()) throw damaged();
  Snapshot snapshot;
  Reader body(message.substr(wire_header_size));
  body(snapshot);
  return snapshot;
}

}  // namespace cqrt::detail

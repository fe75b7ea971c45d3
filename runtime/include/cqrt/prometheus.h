#pragma once

// Runtime::stats() as Prometheus metrics, for the host's own endpoint. This is all header, so only
// a program that includes it needs prometheus-cpp. It opens no port.
//
//   auto collector = std::make_shared<cqrt::PrometheusCollector>(runtime);
//   exposer.RegisterCollectable(collector);

#include <cqrt/error.h>
#include <cqrt/runtime.h>
#include <cqrt/stats.h>
#include <infiniband/verbs.h>
#include <prometheus/collectable.h>
#include <prometheus/metric_family.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cqrt {

struct PrometheusOptions {
  std::string prefix = "cqrt";  ///< Starts every metric's name. Give each runtime its own.
  /// How many values the `queue` label may have. The remaining queues are added up under "(other)".
  /// When there is room, the busiest get a value, which lasts while a queue with it is open.
  std::size_t max_queue_labels = 100;
  /// Gives the label for a queue's name, such as "client" for "client-7"; empty means "(other)".
  /// Queues that share a label are added up. By default the label is the name.
  std::function<std::string(const std::string&)> queue_label{};
};

namespace detail::metrics {

constexpr const char* other_queues = "(other)";

/// The length of the UTF-8 character that starts `text`; 0 for a control character or a bad byte.
inline std::size_t character_length(std::string_view text) {
  const auto byte = [text](std::size_t index) -> unsigned {
    return index < text.size() ? static_cast<unsigned char>(text[index]) : 0;
  };
  if (byte(0) >= 0x20 && byte(0) < 0x7f) return 1;
  // The well-formed sequences, by the ranges of their first two bytes.
  struct Form {
    unsigned last_lead, lowest, highest, length;
  };
  for (const Form form :
       {Form{0xc1, 1, 0, 0}, Form{0xc2, 0xa0, 0xbf, 2}, Form{0xdf, 0x80, 0xbf, 2},
        Form{0xe0, 0xa0, 0xbf, 3}, Form{0xec, 0x80, 0xbf, 3}, Form{0xed, 0x80, 0x9f, 3},
        Form{0xef, 0x80, 0xbf, 3}, Form{0xf0, 0x90, 0xbf, 4}, Form{0xf3, 0x80, 0xbf, 4},
        Form{0xf4, 0x80, 0x8f, 4}}) {
    if (byte(0) > form.last_lead) continue;
    bool valid = byte(1) >= form.lowest && byte(1) <= form.highest;
    for (std::size_t index = 2; index < form.length; ++index) valid &= (byte(index) >> 6U) == 2;
    return valid ? form.length : 0;
  }
  return 0;
}

/// One byte that is not UTF-8 would make Prometheus refuse the whole scrape, so it becomes \xNN.
/// prometheus-cpp escapes quotes and backslashes.
inline std::string label_value(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string value;
  while (!text.empty()) {
    const std::size_t length = character_length(text);
    const auto byte = static_cast<unsigned char>(text.front());
    if (length == 0) value += {'\\', 'x', digits[byte >> 4U], digits[byte & 0xfU]};
    value += text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return value;
}

inline double seconds(std::chrono::nanoseconds time) {
  if (time == std::chrono::nanoseconds::max()) return std::numeric_limits<double>::infinity();
  return std::chrono::duration<double>(time).count();
}

using Labels = std::vector<prometheus::ClientMetric::Label>;

inline Labels with(Labels labels, const char* name, const char* value) {
  labels.push_back({name, value});
  return labels;
}

/// Gathers series into their families.
class Families {
 public:
  explicit Families(std::string prefix) : prefix_(std::move(prefix)) {}

  template <typename Number>
  void counter(const char* name, const char* help, const Labels& labels, Number value) {
    add(name, help, prometheus::MetricType::Counter, labels).counter.value =
        static_cast<double>(value);
  }
  template <typename Number>
  void gauge(const char* name, const char* help, const Labels& labels, Number value) {
    add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = static_cast<double>(value);
  }

  /// Which powers of two are bounds, and how many of a Histogram's units make the metric's.
  struct Bounds {
    std::size_t first, last, step;
    double units;
  };
  void histogram(const char* name, const char* help, const Labels& labels, const Histogram& values,
                 Bounds bounds) {
    auto& into = add(name, help, prometheus::MetricType::Histogram, labels).histogram;
    into.sample_sum = static_cast<double>(values.sum) / bounds.units;
    for (std::size_t power = 0; power < values.buckets.size(); ++power) {
      into.sample_count += values.buckets[power];
      const bool wanted = power >= bounds.first && power <= bounds.last &&
                          (power - bounds.first) % bounds.step == 0;
      if (!wanted || power + 1 == values.buckets.size()) continue;
      into.bucket.push_back(
          {into.sample_count, std::ldexp(1.0, static_cast<int>(power)) / bounds.units});
    }
    into.bucket.push_back({into.sample_count, std::numeric_limits<double>::infinity()});
  }

  std::vector<prometheus::MetricFamily> take() { return std::move(families_); }

 private:
  prometheus::ClientMetric& add(const char* name, const char* help, prometheus::MetricType type,
                                const Labels& labels) {
    const auto [place, is_new] = places_.try_emplace(name, families_.size());
    if (is_new) families_.push_back({prefix_ + '_' + name, help, type, {}});
    prometheus::ClientMetric& added = families_[place->second].metric.emplace_back();
    added.label = labels;
    return added;
  }

  std::string prefix_;
  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string_view, std::size_t> places_;
};

/// In the order of Holder.
constexpr std::array<const char*, 3> holder_names = {"core", "pool", "waiter"};

/// Counts queues by who polls them.
class Holdings {
 public:
  void add(const QueueStats& queue) {
    ++held_.at(static_cast<std::size_t>(queue.holder));
    away_ += queue.holder_core != queue.core ? 1 : 0;
  }

  /// Every holder has a series, so that none comes and goes with the load.
  void write(Families& to, const char* name, const char* help, const Labels& labels) const {
    for (std::size_t index = 0; index < held_.size(); ++index) {
      to.gauge(name, help, with(labels, "holder", holder_names.at(index)), held_.at(index));
    }
  }
  [[nodiscard]] std::uint64_t away() const { return away_; }

 private:
  std::array<std::uint64_t, holder_names.size()> held_{};
  std::uint64_t away_ = 0;
};

inline void add_times(Families& to, const char* name, const char* help, const Labels& labels,
                      const auto& thread) {
  to.counter(name, help, with(labels, "state", "working"), seconds(thread.working));
  to.counter(name, help, with(labels, "state", "spinning"), seconds(thread.spinning));
  to.counter(name, help, with(labels, "state", "asleep"), seconds(thread.asleep));
}

/// `queue` is the label of the queue that it runs now.
inline void add_worker(Families& to, const CoreStats& core, std::size_t index,
                       const std::string& queue) {
  const WorkerStats& worker = core.workers[index];
  const Labels labels = {{"pool", std::to_string(core.pool)},
                         {"worker", std::to_string(index)},
                         {"cpu", std::to_string(worker.cpu)}};
  add_times(to, "worker_time_seconds_total", "Time that the worker has spent in each state.",
            labels, worker);
  to.counter("worker_cpu_seconds_total", "CPU time that the kernel has given the worker.", labels,
             seconds(worker.cpu_time));
  if (worker.queue_id == 0) return;
  to.gauge("worker_running", "1 for the queue whose callback the worker is running now.",
           with(labels, "queue", queue.c_str()), 1);
}

inline void add_receives(Families& to, const ListedReceives& receives) {
  const SharedReceivesStats& stats = receives.stats;
  const Labels labels = {{"srq", std::to_string(receives.id)},
                         {"name", label_value(receives.name)}};
  to.gauge("srq_buffers", "Buffers of the SRQ.", labels, stats.buffers);
  to.gauge("srq_posted_buffers", "Those that are posted, or filled and not yet handled.", labels,
           stats.posted);
  to.gauge("srq_held_buffers", "Those that messages hold.", labels, stats.held);
  to.gauge("srq_low_water_buffers", "The fewest that it has been known to have posted.", labels,
           stats.low_water);
  to.gauge("srq_running_low", "1 during a shortage.", labels, stats.running_low);
  to.counter("srq_shortages_total", "Times that the SRQ has run low.", labels, stats.shortages);
  to.counter("srq_messages_total", "Messages that have arrived.", labels, stats.messages);
}

inline void add_core(Families& to, const CoreStats& core, const Holdings& holdings) {
  const Labels labels = {{"core", std::to_string(core.index)},
                         {"cpu", core.cpu ? std::to_string(*core.cpu) : ""},
                         {"group", label_value(core.group)}};
  add_times(to, "core_time_seconds_total", "Time that the core has spent in each state.", labels,
            core);
  to.counter("core_completions_total",
             "Completions polled by the core, or by those that it lent queues to.", labels,
             core.completions);
  to.counter("core_wakeups_total", "Times that the core woke up.", labels, core.wakeups);
  to.counter("core_empty_wakeups_total", "Wake-ups that found nothing to do.", labels,
             core.empty_wakeups);
  to.gauge("core_queues", "Queues on the core.", labels, core.queues);
  to.gauge("core_hot_queues", "Queues that the core's own thread polls on every turn.", labels,
           core.hot_queues);
  holdings.write(to, "core_held_queues", "Queues that the core, its pool or waiters hold now.",
                 labels);
  to.gauge("core_borrowed_queues", "Those of them that belong to another core.", labels,
           holdings.away());
  to.gauge("core_spin_window_seconds", "How long the core spins before it sleeps.", labels,
           seconds(core.spin_window));
  to.gauge("core_stuck_callbacks", "Callbacks that hold their thread beyond the stall limit.",
           labels, core.stuck.size());

  constexpr Families::Bounds times = {8, 34, 2, 1e9};  // 256 ns to 17 s.
  to.histogram("core_batch_completions", "Completions in a batch, sampled.", labels,
               core.batch_size, {0, 8, 1, 1});
  to.histogram("core_handoff_delay_seconds", "Time from poll to handler in a pool, sampled.",
               labels, core.handoff_delay_ns, times);
  to.histogram("core_handler_time_seconds", "Time that a handler takes for a batch, sampled.",
               labels, core.handler_time_ns, times);
  to.histogram("core_cq_wait_seconds",
               "Time from completion to poll, sampled. It needs timestamps.", labels,
               core.cq_wait_ns, times);
}

struct QueueCounter {
  const char* name;
  const char* help;
  std::uint64_t QueueStats::*field;
};

constexpr std::array<QueueCounter, 8> queue_counters = {{
    {"queue_completions_total", "Completions polled.", &QueueStats::completions},
    {"queue_events_total", "Events read from the completion channel.", &QueueStats::events},
    {"queue_ack_calls_total", "Calls of ibv_ack_cq_events.", &QueueStats::ack_calls},
    {"queue_budget_exhaustions_total", "Turns that used the whole budget.",
     &QueueStats::budget_exhaustions},
    {"queue_stalls_total", "Times that polling paused for a slow consumer.", &QueueStats::stalls},
    {"queue_loans_total", "Times that a queue was lent to a pool or to waiters.",
     &QueueStats::loans},
    {"queue_moves_total", "Times that a queue went to another core, or came home.",
     &QueueStats::moves},
    {"queue_slow_calls_total", "Callbacks that passed the slow limit.", &QueueStats::slow_calls},
}};

/// The queues behind one label. It adds what each has gained since the last scrape, because a sum
/// of their totals would fall when one closes, which Prometheus takes for a restart.
class QueueSeries {
 public:
  void begin_scrape() { now_ = {}; }

  void add(const QueueStats& before, const QueueStats& queue) {
    for (const QueueCounter& counter : queue_counters) {
      totals_.*counter.field += queue.*counter.field - before.*counter.field;
    }
    for (const auto& [status, count] : queue.errors) totals_.errors[status] += count;
    for (const auto& [status, count] : before.errors) totals_.errors[status] -= count;
    ++now_.open;
    now_.endpoints += queue.endpoints;
    now_.holdings.add(queue);
    now_.stalled += queue.stalled ? 1 : 0;
    now_.ring_fill += queue.ring_fill;
    now_.ring_size += queue.ring_size;
    if (queue.completions == before.completions && queue.ring_fill == 0) return;
    now_.handoff_delay = std::max(now_.handoff_delay, queue.handoff_delay);
    now_.handler_time = std::max(now_.handler_time, queue.handler_time);
    now_.cq_wait = std::max(now_.cq_wait, queue.cq_wait);
  }

  void write(Families& to, const std::string& label) const {
    const Labels labels = {{"queue", label}};
    for (const QueueCounter& counter : queue_counters) {
      to.counter(counter.name, counter.help, labels, totals_.*counter.field);
    }
    // Statuses that this libibverbs does not know share one text.
    std::map<std::string, std::uint64_t> errors;
    for (const auto& [status, count] : totals_.errors) errors[ibv_wc_status_str(status)] += count;
    for (const auto& [status, count] : errors) {
      to.counter("queue_errors_total", "Completions that failed, by status.",
                 with(labels, "status", status.c_str()), count);
    }
    // Always there, since Prometheus sees no increase in a series that appears with its first
    // count.
    std::uint64_t failures = 0;
    for (const auto& [status, count] : totals_.errors) {
      if (status != IBV_WC_WR_FLUSH_ERR) failures += count;
    }
    to.counter("queue_failures_total", "Completions that failed, not counting flushed ones.",
               labels, failures);
    to.gauge("queue_open", "Open queues with this label.", labels, now_.open);
    to.gauge("queue_endpoints", "Endpoints that share them.", labels, now_.endpoints);
    to.gauge("queue_stalled", "Those whose polling is paused now.", labels, now_.stalled);
    now_.holdings.write(to, "queue_held", "Open queues, by who polls them now.", labels);
    to.gauge("queue_away", "Open queues that another core has borrowed.", labels,
             now_.holdings.away());
    to.gauge("queue_ring_batches", "Batches polled and not yet handled.", labels, now_.ring_fill);
    to.gauge("queue_ring_capacity_batches", "How many there may be.", labels, now_.ring_size);
    to.gauge("queue_handoff_delay_seconds",
             "Moving average from poll to handler: the worst of the active queues.", labels,
             seconds(now_.handoff_delay));
    to.gauge("queue_handler_time_seconds",
             "Moving average of a handler call: the worst of the active queues.", labels,
             seconds(now_.handler_time));
    to.gauge("queue_cq_wait_seconds",
             "Moving average from completion to poll: the worst of the active queues.", labels,
             seconds(now_.cq_wait));
  }

 private:
  struct Gauges {
    std::uint64_t open = 0, endpoints = 0, stalled = 0, ring_fill = 0, ring_size = 0;
    std::chrono::nanoseconds handoff_delay{}, handler_time{}, cq_wait{};
    Holdings holdings{};
  };

  QueueStats totals_;
  Gauges now_;
};

/// Chooses the labels that have series of their own, and keeps those from scrape to scrape.
class QueueLabels {
 public:
  /// `queues` are in the order of their ids, and have their labels for names.
  void update(std::vector<QueueStats> queues, std::size_t limit) {
    const std::vector<const QueueStats*> before = earlier_states(queues);
    std::map<std::string_view, std::uint64_t> gains;
    for (std::size_t index = 0; index < queues.size(); ++index) {
      gains[queues[index].name] += queues[index].completions - before[index]->completions;
    }
    gains.erase(other_queues);
    std::erase_if(named_, [&gains](const auto& entry) { return !gains.contains(entry.first); });
    admit_busiest(gains, limit);

    other_.begin_scrape();
    for (auto& entry : named_) entry.second.begin_scrape();
    for (std::size_t index = 0; index < queues.size(); ++index) {
      const auto found = named_.find(queues[index].name);
      (found == named_.end() ? other_ : found->second).add(*before[index], queues[index]);
    }
    previous_ = std::move(queues);
  }

  void write(Families& to) const {
    for (const auto& [label, series] : named_) series.write(to, label);
    other_.write(to, other_queues);
  }

  /// The value that stands for that label.
  [[nodiscard]] std::string value_of(const std::string& label) const {
    return named_.contains(label) ? label : other_queues;
  }

 private:
  std::vector<const QueueStats*> earlier_states(const std::vector<QueueStats>& queues) const {
    std::vector<const QueueStats*> states;
    auto old = previous_.begin();
    for (const QueueStats& queue : queues) {
      while (old != previous_.end() && old->id < queue.id) ++old;
      states.push_back(old != previous_.end() && old->id == queue.id ? &*old : &unborn_);
    }
    return states;
  }

  void admit_busiest(const std::map<std::string_view, std::uint64_t>& gains, std::size_t limit) {
    if (named_.size() >= limit) return;
    std::multimap<std::uint64_t, std::string_view, std::greater<>> busiest;
    for (const auto& [label, gain] : gains) busiest.emplace(gain, label);
    for (auto next = busiest.begin(); next != busiest.end() && named_.size() < limit; ++next) {
      named_.try_emplace(std::string(next->second));
    }
  }

  QueueStats unborn_;
  std::vector<QueueStats> previous_;
  std::map<std::string, QueueSeries> named_;
  QueueSeries other_;
};

}  // namespace detail::metrics

/// Takes a snapshot for each scrape. Register it with a prometheus::Exposer, or serialise what
/// `Collect` returns.
///
/// Thread: any. Lifetime: the Runtime must outlive every call of `Collect`.
class PrometheusCollector : public prometheus::Collectable {
 public:
  /// Throws Error for a prefix that cannot start a metric's name.
  explicit PrometheusCollector(const Runtime& runtime, PrometheusOptions options = {})
      : PrometheusCollector([&runtime] { return runtime.stats(); }, std::move(options)) {}

  /// Takes its snapshots from `source`. They must all be of the same runtime.
  explicit PrometheusCollector(std::function<Stats()> source, PrometheusOptions options = {})
      : source_(std::move(source)), options_(std::move(options)) {
    constexpr std::string_view allowed =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    const std::string& prefix = options_.prefix;
    if (!prefix.empty() && prefix.find_first_not_of(allowed) == std::string::npos &&
        (prefix.front() < '0' || prefix.front() > '9')) {
      return;
    }
    throw Error(std::make_error_code(std::errc::invalid_argument),
                "PrometheusCollector: the prefix '" + detail::metrics::label_value(prefix) +
                    "' cannot start a metric's name; use letters, underscores and, after the "
                    "first, digits");
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    const std::lock_guard lock(mutex_);  // Also keeps the snapshots in order.
    Stats stats = source_();
    detail::metrics::Families families(options_.prefix);
    std::map<unsigned, detail::metrics::Holdings> holdings;
    for (const QueueStats& queue : stats.queues) holdings[queue.holder_core].add(queue);
    for (const CoreStats& core : stats.cores) {
      detail::metrics::add_core(families, core, holdings[core.index]);
      add_stuck(families, core);
    }
    add_runtime(families, stats);
    for (QueueStats& queue : stats.queues) queue.name = label_for(queue.name);
    queues_.update(std::move(stats.queues), options_.max_queue_labels);
    queues_.write(families);
    for (const CoreStats& core : stats.cores) {
      if (core.pool != core.index) continue;  // An earlier core has listed the same workers.
      for (std::size_t index = 0; index < core.workers.size(); ++index) {
        const WorkerStats& worker = core.workers[index];
        const std::string queue = worker.queue_id == 0 ? "" : label_for(worker.queue);
        detail::metrics::add_worker(families, core, index, queues_.value_of(queue));
      }
    }
    return families.take();
  }

 private:
  std::string label_for(const std::string& name) const {
    const std::string label = options_.queue_label ? options_.queue_label(name) : name;
    return label.empty() ? detail::metrics::other_queues : detail::metrics::label_value(label);
  }

  static void add_runtime(detail::metrics::Families& to, const Stats& stats) {
    to.counter("log_dropped_lines_total", "Log lines that came faster than the sink took them.", {},
               stats.dropped_log_lines);
    to.gauge("log_stuck_seconds", "How long the log's sink has been stuck, or zero.", {},
             detail::metrics::seconds(stats.log_stuck));
    to.gauge("on_event_stuck_seconds", "How long a call of on_event has been stuck, or zero.", {},
             detail::metrics::seconds(stats.on_event_stuck));
    to.gauge("slow_limit_seconds", "The slow limit in force, or zero if it is off.", {},
             detail::metrics::seconds(stats.slow_limit));
    to.counter("slow_calls_total", "Callbacks that passed it, of queues and of cores.", {},
               stats.slow_calls);
    for (const ListedReceives& receives : stats.shared_receives) {
      detail::metrics::add_receives(to, receives);
    }
  }

  /// There are no more of these than threads, so they always carry the queue's own name.
  static void add_stuck(detail::metrics::Families& to, const CoreStats& core) {
    std::map<std::string, std::chrono::nanoseconds> longest;
    for (const StuckCallback& stuck : core.stuck) {
      auto& time = longest[detail::metrics::label_value(stuck.queue)];
      time = std::max(time, stuck.time);
    }
    for (const auto& [queue, time] : longest) {
      to.gauge("stuck_callback_seconds", "How long a stuck callback has held its thread so far.",
               {{"core", std::to_string(core.index)}, {"queue", queue}},
               detail::metrics::seconds(time));
    }
  }

  std::function<Stats()> source_;
  PrometheusOptions options_;
  mutable std::mutex mutex_;
  mutable detail::metrics::QueueLabels queues_;
};

}  // namespace cqrt

// A queue's CQ, and what other threads ask of its core. The host's callbacks are in delivery.cc.

#include "runtime/queue/queue_state.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"

namespace cqrt::detail {
namespace {

/// Enough to keep a worker fed while the core is away. Once they are out, completions gather in
/// the CQ, and the next bursts are full ones.
constexpr unsigned bursts_per_queue = 8;

std::shared_ptr<Gate> share_gate(const Strand& strand) {
  if (strand.gate) strand.gate->shared = true;
  return strand.gate;
}

}  // namespace

QueueState::QueueState(std::uint64_t id, std::shared_ptr<Home> home, QueueOptions options,
                       unsigned budget)
    : leases(options.depth),
      id_(id),
      home_(std::move(home)),
      on_completions_(std::move(options.on_completions)),
      parallel_(options.dispatch == Dispatch::parallel),
      wait_list_(on_completions_ ? nullptr : std::make_unique<WaitList>()),
      name_(std::move(options.name)),
      on_error_(std::move(options.on_error)),
      on_closed_(std::move(options.on_closed)),
      strand_(home_->index, budget, [&]() -> std::shared_ptr<Gate> {
        if (options.with) return share_gate(Access::state(options.with)->strand_);
        if (home_->pool == nullptr || options.dispatch == Dispatch::core) return nullptr;
        return std::make_shared<Gate>();
      }()) {}

QueueState::~QueueState() {
  if (!wait_list_) return;
  for (Fifo<Task> bursts = wait_list_->leftovers(); !bursts.empty();) {
    home_->store.give_back(static_cast<BatchBuffer&>(*bursts.pop()));
  }
}

std::string QueueState::label_for(std::uint64_t id, const std::string& name) {
  return "queue " + (name.empty() ? "#" + std::to_string(id) : quote(name));
}

unsigned QueueState::ring_size() const {
  if (wait_list_) return bursts_per_queue;
  if (!pooled()) return 0;
  return parallel_ ? std::max(bursts_per_queue, 2 * home_->workers) : bursts_per_queue;
}

QueueStats QueueState::stats() const {
  QueueStats stats{.id = id_, .name = name_, .core = home_->index, .ring_size = ring_size()};
  counters.read(stats);
  const std::uint64_t handed = counters.bursts.get();
  const std::uint64_t handled = backlog.handled();
  if (stats.ring_size != 0 && handed > handled) {
    stats.ring_fill = static_cast<unsigned>(handed - handled);
  }
  return stats;
}

void QueueState::set_cq(ibv_cq* cq, unsigned depth, std::shared_ptr<DeviceState> device) {
  cq_ = cq;
  device_ = std::move(device);
  note_size(cq, depth);
}

void QueueState::note_size(const ibv_cq* cq, unsigned depth) {
  const auto size = static_cast<unsigned>(cq->cqe);
  // It never shrinks, so that drains end in the order in which they began.
  capacity_ = std::max(capacity(), size);
  marker_room_ = std::clamp(size - std::min(size, depth), 1U, most_markers);
}

std::error_code QueueState::resize(unsigned depth, const std::function<int(ibv_cq*)>& resize_cq) {
  const std::lock_guard lock(home_->resizing);
  ibv_cq* const resized = cq();  // Read first: it is null only after `closing` is set.
  if (lifecycle.closing()) return errno_code(ECANCELED);
  if (const int error = resize_cq(resized); error != 0) return errno_code(error);
  note_size(resized, depth);
  leases.set_limit(depth);
  notify_core();
  return {};
}

std::shared_ptr<DeviceState> QueueState::let_go_of_device() {
  const std::lock_guard lock(home_->resizing);
  return std::move(device_);
}

void QueueState::close() noexcept {
  if (!lifecycle.request_close()) return;
  home_->services->watchdog.close_began();
  notify_core();
}

void QueueState::discard() noexcept {
  discarding_ = true;
  notify_core();
}

void QueueState::orphan() noexcept {
  orphaned_ = true;
  discard();
  close();
}

void QueueState::notify_core() noexcept {
  // Pairs with the exchange in deliver: either the core has yet to look, or this sends again.
  if (notice_sent_.exchange(true)) return;
  self_while_mailed_ = shared_from_this();
  if (!home_->reactor.mailbox().send(*this)) self_while_mailed_.reset();
}

void QueueState::deliver() noexcept {
  const std::shared_ptr<QueueState> self = std::move(self_while_mailed_);
  notice_sent_.exchange(false);
  if (poller != nullptr) poller->reconsider();
}

void QueueState::release(Hold hold) noexcept {
  if (lifecycle.release(hold)) notify_core();
}

void QueueState::post(std::function<void()> callback) noexcept {
  home_->reactor.mailbox().post(
      [self = shared_from_this(), callback = std::move(callback)]() mutable {
        self->run_in_order(std::move(callback));
        self->release(Hold::callback);
      });
}

void QueueState::fence(std::function<void()> callback, bool on_core) noexcept {
  begin_drain();
  auto pass = [this, callback = std::move(callback), on_core]() mutable {
    if (on_core) {
      callback();
    } else {
      run_in_order(std::move(callback));
    }
    end_drain();
    release(Hold::callback);
  };
  // The hold keeps this alive, and on its core.
  home_->reactor.mailbox().post(
      [this, pass = std::move(pass)]() mutable { poller->after_delivery(std::move(pass)); });
}

// These two are seq_cst against each other, so one of them sees the other.
void QueueState::begin_drain() noexcept {
  drains_.fetch_add(1);
  if (waiter_dismissed_.load()) discard();
}

void QueueState::dismiss_waiter() noexcept {
  waiter_dismissed_ = true;
  if (draining()) discard();
}

void QueueState::end_drain() noexcept {
  // seq_cst, against close: one of the two sees the other, and tells the core.
  if (drains_.fetch_sub(1) == 1 && wait_list_ && lifecycle.closing()) notify_core();
}

void QueueState::report(const Error& error) {
  home_->reactor.mailbox().post([self = shared_from_this(), error] {
    if (self->lifecycle.step() > CloseStep::destroy) return;
    self->run_in_order([self, error] { self->call_on_error(error); });
  });
}

void QueueState::fail(Fault fault, const Error& error) {
  const auto bit = static_cast<unsigned>(fault);
  const unsigned before = faults_.fetch_or(bit);
  // Polls that fail are a symptom of the other two, so they are the same news.
  const unsigned same_news =
      fault == Fault::polling ? ~0U : bit | static_cast<unsigned>(Fault::polling);
  if ((before & same_news) == 0) report(error);
  notify_core();
}

}  // namespace cqrt::detail

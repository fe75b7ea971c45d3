#include "sim/wire/wire.h"

#include <bit>
#include <cerrno>
#include <mutex>
#include <utility>

#include "runtime/base/errors.h"
#include "sim/wire/dispatch.h"
#include "sim/wire/end.h"
#include "sim/wire/shared_memory.h"

namespace cqrt::sim {
namespace {

/// A program that sleeps between events makes fewer empty polls than this after each arm.
constexpr std::uint64_t polls_of_a_poller = 8;

}  // namespace

void Wire::start() {
  if (service_) return;
  inbox_file_ = make_shared_file(sizeof(Inbox));
  inbox_ = map_shared<Inbox>(*inbox_file_);
  service_ = std::make_unique<Service>("cqrt-sim", [this](auto ready) { return serve(ready); });
}

void Wire::stop() {
  if (service_) service_->stop();
  const std::lock_guard lock(device_.control_mutex);
  leave();
}

void Wire::forget_after_fork() {
  if (service_) service_->forget_thread();
  leave();
}

void Wire::leave() {
  words_in_use_ = 0;
  polling_ = false;
  service_.reset();
  for (const std::shared_ptr<Link>& link : std::exchange(links_, {})) {
    if (link) link->close();
  }
  free_slots_.clear();
  called_.clear();
  numbers_ = {};
  inbox_.reset();
  inbox_file_.reset();
}

std::unique_ptr<soft::WireEnd> Wire::attach(soft::Qp& qp) {
  start();
  while (!numbers_.have_room(device_)) {
    const std::size_t index = numbers_.claim_block();
    try {
      service_->watch(numbers_.listener(index), key_of(Source::listener, index));
    } catch (...) {
      numbers_.give_up_last_block();
      throw;
    }
  }
  qp.qp_num = numbers_.next_free(device_);
  return std::make_unique<End>(*this, qp);
}

std::shared_ptr<Link> Wire::link_to(std::uint32_t qp_number) {
  start();
  const std::uint32_t block = QpNumbers::block_of(qp_number);
  if (const auto known = called_.find(block); known != called_.end()) return known->second;
  Socket socket;
  const int error = socket.connect(QpNumbers::name_of(block));
  if (error == ECONNREFUSED) return nullptr;
  if (error != 0) throw detail::make_error(error, "connect");
  std::shared_ptr<Link> link = make_link(std::move(socket));
  link->call(block, *inbox_file_);
  add(link);
  return called_[block] = link;
}

std::shared_ptr<Link> Wire::make_link(Socket socket) {
  if (free_slots_.empty()) {
    if (links_.size() == Inbox::slots) throw detail::make_error(ENOMEM, "too many peers");
    links_.emplace_back();
    free_slots_.push_back(links_.size() - 1);
    words_in_use_ = free_slots_.back() / Inbox::slots_in_word + 1;
  }
  return std::make_shared<Link>(std::move(socket), free_slots_.back());
}

void Wire::add(const std::shared_ptr<Link>& link) {
  service_->watch(link->socket(), key_of(Source::link, link->slot));
  links_[link->slot] = link;
  free_slots_.pop_back();
}

void Wire::remove(Link& link, soft::Followup& followup) {
  link.close();
  for (const std::uint32_t number : link.qps) {
    find_end(device_, number)->outbound.note_closed_link();
    followup.advance(number);
  }
  if (link.block) called_.erase(*link.block);
  free_slots_.push_back(link.slot);
  links_[link.slot].reset();
}

void Wire::set_alarm(Time time, const soft::Qp& qp) {
  if (service_) service_->set_alarm(time, key_of(Source::qp, qp.qp_num));
}

bool Wire::serve(std::span<const Service::Key> ready) {
  soft::Followup followup(device_);
  const std::lock_guard lock(device_.control_mutex);
  // A program that stops polling without a word is noticed here, a tick or two later.
  bool polling = polling_;
  if (const Time now = Clock::now(); !polling || now >= polling_until_) {
    // Relaxed, here and below: see poll().
    polling = empty_polls_.load(std::memory_order_relaxed) >= polls_of_a_poller;
    if (polling) empty_polls_.store(0, std::memory_order_relaxed);
    polling_until_ = now + Service::tick;
  }

  draining_ = true;
  for (const Service::Key key : ready) attend(key, followup);
  // Only now, or a ring for the new value could be read above, and that peer would not ring again.
  set_bell(polling);
  drain(followup);
  for (const Service::Key key : service_->take_alarms()) attend(key, followup);
  return polling;
}

void Wire::attend(Service::Key key, soft::Followup& followup) {
  const auto index = static_cast<std::uint32_t>(key);
  if (key == key_of(Source::listener, index)) {
    service_->accept_all(numbers_.listener(index), key,
                         [this](Socket caller) { add(make_link(std::move(caller))); });
  } else if (key == key_of(Source::qp, index)) {
    End* const end = find_end(device_, index);
    if (end == nullptr) return;
    end->outbound.note_alarm();
    const std::lock_guard lock(end->qp.send_lock());
    end->outbound.advance(followup);
  } else if (const std::shared_ptr<Link> link = links_[index]) {
    const bool lives = link->read_notes(*inbox_file_);
    dispatch(device_, link, followup);  // What a peer sent before it died still counts.
    if (!lives) remove(*link, followup);
  }
}

void Wire::set_bell(bool polling) {
  polling_ = polling;
  inbox_->bell = ++bells_ << 1U | (polling ? Inbox::polling : 0);
}

void Wire::expect_sleep() {
  empty_polls_.store(0, std::memory_order_relaxed);  // Relaxed: see poll().
  if (!polling_) return;
  soft::Followup followup(device_);
  const std::lock_guard lock(device_.control_mutex);
  set_bell(false);
  drain(followup);
}

bool Wire::is_behind() const {
  for (std::uint32_t word = words_in_use_; word-- > 0;) {
    if (inbox_->news[word] != 0) return true;
  }
  return draining_;  // Last, since a drain sets it before it takes the news.
}

void Wire::catch_up() {
  soft::Followup followup(device_);
  const std::lock_guard lock(device_.control_mutex);
  drain(followup);
}

void Wire::catch_up(ibv_qp* qp) {
  soft::Followup followup(device_);
  const std::lock_guard lock(device_.control_mutex);
  drain(followup);
  take_awaited_answers(End::of(qp), followup);
}

void Wire::drain(soft::Followup& followup) {
  draining_ = true;
  for (std::uint32_t word = words_in_use_; word-- > 0;) {
    if (inbox_->news[word] == 0) continue;
    for (std::uint64_t bits = inbox_->news[word].exchange(0); bits != 0; bits &= bits - 1) {
      const std::size_t slot = word * Inbox::slots_in_word + std::countr_zero(bits);
      if (slot < links_.size() && links_[slot]) dispatch(device_, links_[slot], followup);
    }
  }
  draining_ = false;
}

}  // namespace cqrt::sim

#include "runtime/connection/shared_queue.h"

#include <algorithm>
#include <new>

#include "runtime/connection/look_ahead.h"
#include "runtime/connection/srq_pool.h"

namespace cqrt::detail {

void SharedQueue::add(const std::shared_ptr<SharedEndpoint>& endpoint,
                      std::shared_ptr<SrqPool> pool) {
  const std::lock_guard lock(mutex_);
  endpoint->place = static_cast<unsigned>(endpoints_.size());
  endpoints_.push_back(endpoint.get());
  try {
    if (pool) endpoint->receive_from(pool, tray_);
    endpoint->listen();
  } catch (...) {
    endpoint->recipient().leave();
    endpoints_.pop_back();
    throw;
  }
  newcomers_pool_ = std::move(pool);
  endpoint->keep_itself();
  newcomers_.push(*endpoint);
  if (closing_) endpoint->close();
}

void SharedQueue::end_open(QueueState& queue, const std::shared_ptr<SrqPool>& orphaned) noexcept {
  const auto place = [self = weak_from_this().lock(), orphaned](bool ends_open) {
    if (ends_open) self->opens_.fetch_sub(1);
    FirstException thrown;
    if (orphaned) thrown.contain([&] { self->orphaned_pools_.push_back(orphaned); });
    self->place_strays(*CallbackScope::current(), thrown);
    thrown.rethrow();
  };
  try {
    if (orphaned && queue.fence([place] { place(true); })) return;
  } catch (const std::bad_alloc&) {
    // That is how the open has failed, and it costs a buffer only if the QP had got a message.
  }
  opens_.fetch_sub(1);
  // Refused only by a closing queue, whose `on_closed` places them.
  if (has_strays_.load()) queue.post([place] { place(false); });
}

void SharedQueue::close_endpoints() noexcept {
  const std::lock_guard lock(mutex_);
  if (std::exchange(closing_, true)) return;
  for (SharedEndpoint* const endpoint : endpoints_) endpoint->close();
}

void SharedQueue::list_endpoints(QueueStats& into) {
  constexpr std::size_t most_listed = 8;
  // Among equals, which idle ones are, those that have had the most traffic.
  const auto load_of = [](const EndpointStats& stats) {
    return std::pair(std::uint64_t{stats.outstanding} + stats.waiting + stats.messages_held,
                     stats.sends + stats.messages);
  };
  std::vector<ListedEndpoint>& listed = into.busiest_endpoints;
  const std::lock_guard lock(mutex_);
  into.endpoints = static_cast<unsigned>(endpoints_.size());
  for (const SharedEndpoint* const endpoint : endpoints_) {
    const EndpointStats stats = endpoint->stats();
    if (listed.size() == most_listed) {
      if (load_of(stats) <= load_of(listed.back().stats)) continue;
      listed.pop_back();
    }
    const auto place = std::ranges::find_if(
        listed, [&](const ListedEndpoint& each) { return load_of(each.stats) < load_of(stats); });
    listed.insert(place, {endpoint->name(), endpoint->qp_num(), stats});
  }
}

void SharedQueue::take_newcomers() {
  Fifo<SharedEndpoint> arrivals;
  {
    const std::lock_guard lock(mutex_);
    newcomers_.take_all(arrivals);
    pool_ = std::move(newcomers_pool_);
  }
  tray_.pool = pool_.get();
  while (SharedEndpoint* const endpoint = arrivals.pop()) table_.add(*endpoint);
}

void SharedQueue::remove(SharedEndpoint& endpoint) noexcept {
  {
    // First, since an endpoint whose QP fails at once can get here while `add` is still under way.
    const std::lock_guard lock(mutex_);
    endpoints_.back()->place = endpoint.place;
    endpoints_[endpoint.place] = endpoints_.back();
    endpoints_.pop_back();
  }
  admit_newcomers();
  table_.remove(endpoint);
  if (table_.empty()) pool_.reset();
  landlord_.give_back(id_, endpoint.entries());
}

void SharedQueue::on_completions(Batch batch) {
  CallbackScope scope(*BatchBuffer::of(batch.begin()).consumer);
  FirstException thrown;
  admit_newcomers();
  if (table_.crowded()) look_ahead(table_, batch);
  for (const ibv_wc& entry : batch) {
    if (tag_of(entry.wr_id) == Tag::message) {
      on_receive(entry, scope, thrown);
    } else {
      // No wr_id is followed before an endpoint has found it among its own, so a late entry for an
      // operation that was given up does no harm.
      table_.find(entry.qp_num, [&](SharedEndpoint& endpoint) {
        return endpoint.on_operation(entry, scope, thrown);
      });
    }
  }
  thrown.rethrow();
}

/// Null if the buffer is not one that this queue's endpoints have posted.
[[gnu::always_inline]] inline SharedEndpoint* SharedQueue::recipient_of(
    const ibv_wc& entry, bool even_if_destroyed) const {
  const std::uint64_t buffer = address_of(entry.wr_id);
  if (pool_ == nullptr || !pool_->owns(buffer)) {
    return table_.find(entry.qp_num, [&](const SharedEndpoint& each) { return each.owns(buffer); });
  }
  return table_.find(entry.qp_num, [&](const SharedEndpoint& each) {
    return even_if_destroyed || each.qp() != nullptr;
  });
}

[[gnu::always_inline]] inline void SharedQueue::on_receive(const ibv_wc& entry,
                                                           CallbackScope& scope,
                                                           FirstException& thrown) {
  SharedEndpoint* const endpoint =
      strays_.empty() ? recipient_of(entry, /*even_if_destroyed=*/false) : nullptr;
  if (endpoint != nullptr) [[likely]] {
    return endpoint->on_receive(entry, scope, thrown);
  }
  strays_.push_back(entry);
  place_strays(scope, thrown);
}

/// A QP on an SRQ can get messages as soon as it is connected, which the host may do in
/// `create_qp`.
void SharedQueue::place_strays(CallbackScope& scope, FirstException& thrown) {
  has_strays_.store(true);
  const bool more_may_come = opens_.load() != 0;
  admit_newcomers();
  std::erase_if(strays_, [&](const ibv_wc& entry) {
    SharedEndpoint* endpoint = recipient_of(entry, /*even_if_destroyed=*/false);
    if (endpoint == nullptr && more_may_come) return false;
    if (endpoint == nullptr) endpoint = recipient_of(entry, /*even_if_destroyed=*/true);
    if (endpoint != nullptr) {
      endpoint->on_receive(entry, scope, thrown);
    } else if (pool_ != nullptr && pool_->owns(address_of(entry.wr_id))) {
      tray_.add_unused(entry);
      scope.defer(tray_);
    } else {
      give_back_to_orphaned_pool(entry);
    }
    return true;
  });
  has_strays_.store(!strays_.empty());
  if (strays_.empty()) orphaned_pools_.clear();
}

void SharedQueue::give_back_to_orphaned_pool(const ibv_wc& entry) {
  const auto owner = std::ranges::find_if(
      orphaned_pools_, [&](const auto& pool) { return pool->owns(address_of(entry.wr_id)); });
  if (owner == orphaned_pools_.end()) return;
  ReturnTray tray;
  tray.pool = owner->get();
  tray.add_unused(entry);
  tray.catch_up();
}

void SharedQueue::on_closed(FirstException& thrown) {
  place_strays(*CallbackScope::current(), thrown);
  std::vector<std::shared_ptr<EndpointState>> left;
  {
    const std::lock_guard lock(mutex_);
    for (SharedEndpoint* const endpoint : endpoints_) left.push_back(endpoint->shared_from_this());
  }
  for (const auto& endpoint : left) endpoint->end(thrown);
}

}  // namespace cqrt::detail

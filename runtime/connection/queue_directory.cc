#include "runtime/connection/queue_directory.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/queue/close.h"

namespace cqrt::detail {
namespace {

/// How many queues a core gets before any is shared. More than one pays only if they can run side
/// by side, on its workers or on other cores. Otherwise one queue makes the largest batches.
unsigned spread_for(const QueueOptions& options, unsigned threads) {
  return options.movable || threads > 1 ? std::max(4U, 2 * threads) : 1;
}

}  // namespace

QueueDirectory::QueueDirectory(std::shared_ptr<QueueSource> source,
                               std::shared_ptr<Retirements> retirements, unsigned cores,
                               SharedQueuesOptions options)
    : services_(source->device().services()),
      retirements_(std::move(retirements)),
      name_(options.name.empty() ? "shared" : std::move(options.name)),
      template_{.dispatch = options.dispatch,
                .may_block = options.may_block,
                .group = std::move(options.group),
                .core = options.core,
                .movable = options.movable},
      on_error_(std::move(options.on_error)),
      on_closed_(std::move(options.on_closed)),
      source_(std::move(source)),
      ledger_(cores) {
  const std::string label = "shared queues " + quote(name_);
  if (options.dispatch == Dispatch::parallel) {
    throw make_error(EINVAL, label +
                                 ": an endpoint's callbacks must run in order, which "
                                 "Dispatch::parallel gives up; use Dispatch::pool, where the "
                                 "queues run side by side");
  }
  source_->choose_core(template_, {}, label);  // Refuses bad options now, and not at each open.
}

Error QueueDirectory::closed(const std::string& label) const {
  return make_error(ECANCELED, label + ": the shared queues " + quote(name_) +
                                   " or their Runtime have closed, and take no new endpoint");
}

std::shared_ptr<EndpointState> QueueDirectory::open(EndpointOptions options) {
  services_->fork.refuse_in_child("SharedQueues::open");
  std::unique_lock lock(mutex_);
  const std::shared_ptr<QueueSource> source = source_;
  lock.unlock();
  if (!source) throw closed("endpoint " + quote(options.name));

  EndpointPlan plan(std::move(options), source->device());
  const Listing listing = reserve(*source, plan);
  listing.endpoints->begin_open();
  std::shared_ptr<EndpointState> endpoint;
  FirstException thrown;
  thrown.contain(
      [&] { endpoint = plan.carry_out(*listing.endpoints, listing.queue, *retirements_); });
  listing.endpoints->end_open(*listing.queue, endpoint ? nullptr : plan.srq());
  if (!endpoint) give_back(listing.id, plan.entries());
  listing.queue->release(Hold::call);
  thrown.rethrow();
  return endpoint;
}

QueueDirectory::Listing QueueDirectory::reserve(QueueSource& source, const EndpointPlan& plan) {
  const RoomLedger::Need need{plan.entries(), plan.srq().get(), plan.srq_entries()};
  std::unique_lock reserving(reserving_);
  std::unique_lock lock(mutex_);
  if (!source_) throw closed(plan.label());
  const auto [core, threads] =
      source.choose_core(template_, ledger_.endpoints_by_core(), plan.label());
  const unsigned spread = spread_for(template_, threads);
  const RoomLedger::Id found = ledger_.find(core, need, spread, [this](RoomLedger::Id id) {
    const Listing& listing = listings_.at(id);
    // One whose polls fail may still hold entries of a QP whose number the new one gets.
    return listing.queue && !listing.closing && !listing.queue->faults.any() &&
           listing.queue->lifecycle.try_hold(Hold::call);
  });
  if (found != 0) {
    ledger_.reserve(found, need);
    return listings_.at(found);
  }

  // It is listed first, since its callbacks may run as soon as it exists.
  const RoomLedger::Id id = last_id_ + 1;
  QueueOptions options = template_;
  options.name = name_ + "-" + std::to_string(last_id_);
  options.depth = ledger_.depth_for(core, need, spread, Cq::deepest_with_markers(source.device()));
  options.group.clear();
  options.core = core;
  Listing listing{id, std::make_shared<SharedQueue>(static_cast<Landlord&>(*this), id)};
  std::map<RoomLedger::Id, Listing> made{{id, listing}};
  ledger_.add(id, core, options.depth);
  listings_.merge(made);
  ledger_.reserve(id, need);
  last_id_ = id;
  lock.unlock();

  FirstException thrown;
  thrown.contain([&] { create_queue(source, listing, std::move(options)); });
  if (!listing.queue) {
    reserving.unlock();  // `on_closed` may run now, and destroy the SharedQueues.
    forget(id, thrown);
    thrown.rethrow();
  }
  lock.lock();
  // Only the Runtime's end can have closed it.
  const auto listed = listings_.find(id);
  if (listed != listings_.end()) listed->second.queue = listing.queue;
  if (!listing.queue->lifecycle.try_hold(Hold::call)) throw closed(plan.label());
  return listing;
}

void QueueDirectory::create_queue(QueueSource& source, Listing& listing, QueueOptions options) {
  options.on_completions = [endpoints = listing.endpoints](Batch batch) {
    endpoints->on_completions(batch);
  };
  options.on_error = [this, id = listing.id](const Error& error) { on_error(id, error); };
  options.on_closed = [self = shared_from_this(), listing](std::error_code) {
    FirstException thrown;
    listing.endpoints->on_closed(thrown);
    self->forget(listing.id, thrown);
    thrown.rethrow();
  };
  listing.queue = source.create_queue(std::move(options));
  // Closed from under its QPs, it would lose their messages, and the SRQ those buffers. Without the
  // memory for this, that is how it closes.
  listing.queue->make_cqrts_own(
      [directory = weak_from_this(), id = listing.id] {
        if (const auto self = directory.lock()) self->close_queue(id);
      },
      [endpoints = std::weak_ptr(listing.endpoints)](QueueStats& into) {
        if (const auto open = endpoints.lock()) open->list_endpoints(into);
      });
}

void QueueDirectory::close_queue(RoomLedger::Id id) noexcept {
  std::unique_lock lock(mutex_);
  const auto found = listings_.find(id);
  if (found == listings_.end()) return;
  found->second.closing = true;
  close_if_unused(found->second);
  const std::shared_ptr<SharedQueue> endpoints = found->second.endpoints;
  lock.unlock();
  endpoints->close_endpoints();
}

void QueueDirectory::on_error(RoomLedger::Id id, const Error& error) {
  if (const int code = error.code().value(); code == EOVERFLOW || code == ENODEV) close_queue(id);
  if (!on_error_) throw QueueFaults::Unheard();
  on_error_(error);
}

void QueueDirectory::give_back(RoomLedger::Id id, unsigned entries) noexcept {
  const std::lock_guard lock(mutex_);
  ledger_.give_back(id, entries);
  close_if_unused(listings_.at(id));
}

void QueueDirectory::close_if_unused(const Listing& listing) {
  if ((listing.closing || !source_) && ledger_.unused(listing.id)) Closer::request(*listing.queue);
}

void QueueDirectory::forget(RoomLedger::Id id, FirstException& thrown) noexcept {
  std::unique_lock lock(mutex_);
  ledger_.remove(id);
  std::shared_ptr<QueueState> queue = listings_.extract(id).mapped().queue;
  if (!source_ && listings_.empty()) last_to_close_ = std::move(queue);
  finish_if_done(lock, thrown);
}

void QueueDirectory::finish_if_done(std::unique_lock<std::mutex>& lock,
                                    FirstException& thrown) noexcept {
  if (source_ || !listings_.empty()) return;
  lock.unlock();
  if (const auto on_closed = std::exchange(on_closed_, nullptr)) thrown.contain(on_closed);
  on_error_ = nullptr;
}

void QueueDirectory::close() noexcept {
  if (services_->fork.in_child()) return;
  std::shared_ptr<QueueSource> source;  // Outlives the lock: it may own the Device.
  std::vector<std::shared_ptr<SharedQueue>> queues;
  std::unique_lock lock(mutex_);
  source = std::move(source_);
  if (!source) return;
  for (const auto& [id, listing] : listings_) {
    queues.push_back(listing.endpoints);
    close_if_unused(listing);
  }
  if (queues.empty()) {
    FirstException thrown;
    finish_if_done(lock, thrown);
    try {
      thrown.rethrow();
    } catch (...) {
      services_->log.write(
          LogLevel::error,
          "shared queues " + quote(name_) + ": on_closed threw: " + describe_current_exception());
    }
    return;
  }
  lock.unlock();
  for (const auto& queue : queues) queue->close_endpoints();
}

std::vector<QueueRef> QueueDirectory::queues() const {
  std::vector<QueueRef> open;
  if (services_->fork.in_child()) return open;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, listing] : listings_) {
    if (listing.queue) open.push_back(Access::make<QueueRef>(listing.queue));
  }
  return open;
}

void QueueDirectory::wait() const {
  const auto wait_for = [](const QueueState& queue) {
    if (!queue.home().host_driven()) queue.lifecycle.wait_until_closed();
  };
  if (services_->fork.in_child()) return;
  { const std::lock_guard creation_ended(reserving_); }
  for (const QueueRef& queue : queues()) wait_for(*Access::state(queue));
  std::unique_lock lock(mutex_);
  const std::shared_ptr<QueueState> last = last_to_close_;
  lock.unlock();
  if (last) wait_for(*last);
}

}  // namespace cqrt::detail

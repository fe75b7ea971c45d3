#include "runtime/connection/endpoint_set.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/connection/adopted_endpoint.h"

namespace cqrt::detail {
namespace {

constexpr Duration wariness = std::chrono::seconds(10);

}  // namespace

int EndpointSet::add(const std::shared_ptr<AdoptedEndpoint>& endpoint) {
  const std::lock_guard lock(mutex_);
  if (refusal_ != 0) return refusal_;
  // Made first, so that nothing can fail once the endpoint listens.
  Endpoints added{{endpoint->qp_num(), endpoint}};
  if (!endpoint->listen()) return EEXIST;
  endpoints_.merge(added);
  return 0;
}

void EndpointSet::remove(const AdoptedEndpoint& endpoint) {
  const std::lock_guard lock(mutex_);
  auto found = endpoints_.lower_bound(endpoint.qp_num());
  while (found->second.get() != &endpoint) ++found;
  endpoints_.erase(found);
}

void EndpointSet::note_given_up() {
  wary_until_.store(Clock::now() + wariness, std::memory_order_relaxed);
}

void EndpointSet::close_all(int reason) {
  // All under the lock, so that a second caller cannot close the queue ahead of the endpoints.
  const std::lock_guard lock(mutex_);
  if (refusal_ != 0) return;
  refusal_ = reason;
  for (const auto& entry : endpoints_) entry.second->close();
}

void EndpointSet::on_completions(Batch batch) {
  FirstException thrown;
  const bool check_all = wary();
  for (const ibv_wc& completion : batch) {
    const bool failed = completion.status != IBV_WC_SUCCESS;
    thrown.contain([&] {
      if (completion.wr_id == 0) {
        if (failed) note_hosts_failure(completion);
      } else if (!((failed || check_all) && is_stale(completion))) {
        AdoptedEndpoint::complete(completion);
      }
    });
  }
  thrown.rethrow();
}

void EndpointSet::on_error(const Error& error) {
  const int code = error.code().value();
  if (code == EOVERFLOW || code == ENODEV) close_all(code);
}

void EndpointSet::on_closed(FirstException& thrown) {
  std::unique_lock lock(mutex_);
  if (refusal_ == 0) refusal_ = ECANCELED;
  const Endpoints left = endpoints_;
  lock.unlock();
  for (const auto& entry : left) entry.second->end(thrown);
}

bool EndpointSet::wary() {
  const Time until = wary_until_.load(std::memory_order_relaxed);
  if (until == Time{}) return false;
  if (Clock::now() < until) return true;
  wary_until_.store({}, std::memory_order_relaxed);
  return false;
}

bool EndpointSet::is_stale(const ibv_wc& completion) {
  if (completion.qp_num == 0) return false;  // No QP has it: a test has made up the entry.
  const std::lock_guard lock(mutex_);
  const auto [first, end] = endpoints_.equal_range(completion.qp_num);
  return std::none_of(first, end, [&](const auto& entry) {
    return entry.second->is_outstanding(completion.wr_id);
  });
}

void EndpointSet::note_hosts_failure(const ibv_wc& completion) {
  const std::lock_guard lock(mutex_);
  const auto [first, end] = endpoints_.equal_range(completion.qp_num);
  const bool number_is_shared = std::distance(first, end) > 1;
  for (auto each = first; each != end; ++each) {
    if (!number_is_shared || each->second->qp_has_failed()) {
      each->second->note_status(completion.status);
    }
  }
}

}  // namespace cqrt::detail

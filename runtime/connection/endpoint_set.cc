#include "runtime/connection/endpoint_set.h"

#include <algorithm>
#include <cerrno>

#include "runtime/connection/endpoint_state.h"

namespace cqrt::detail {

int EndpointSet::add(const std::shared_ptr<EndpointState>& endpoint, const ibv_qp* qp) {
  const std::lock_guard lock(mutex_);
  if (refusal_ != 0) return refusal_;
  if (!owned_qps_.insert(qp).second) return EEXIST;
  endpoints_.emplace(endpoint->qp_num(), endpoint);
  return 0;
}

void EndpointSet::disown(const ibv_qp* qp) {
  const std::lock_guard lock(mutex_);
  owned_qps_.erase(qp);
}

void EndpointSet::remove(const EndpointState& endpoint) {
  const std::lock_guard lock(mutex_);
  auto found = endpoints_.lower_bound(endpoint.qp_num());
  while (found->second.get() != &endpoint) ++found;
  endpoints_.erase(found);
}

void EndpointSet::close_all(int reason) {
  for (const auto& entry : shut(reason)) entry.second->close();
}

void EndpointSet::on_completions(Batch batch) {
  FirstException thrown;
  for (const ibv_wc& completion : batch) {
    thrown.contain([&] {
      if (completion.wr_id != 0) {
        if (distrusted_.empty() || !is_stale(completion)) EndpointState::complete(completion);
      } else if (completion.status != IBV_WC_SUCCESS && !distrusted_.contains(completion.qp_num)) {
        for (const auto& endpoint : numbered(completion.qp_num)) endpoint->note_status(completion);
      }
    });
  }
  thrown.rethrow();
}

void EndpointSet::on_error(const Error& error) {
  const int code = error.code().value();
  if (code == EOVERFLOW || code == ENODEV) close_all(code);
  if (code == ECONNABORTED && error.event()) {
    for (const auto& endpoint : numbered(error.event()->qp_num)) endpoint->close();
  }
}

void EndpointSet::on_closed(FirstException& thrown) {
  for (const auto& entry : shut(ECANCELED)) {
    entry.second->end(thrown);
    remove(*entry.second);
  }
}

EndpointSet::Endpoints EndpointSet::shut(int reason) {
  const std::lock_guard lock(mutex_);
  if (refusal_ == 0) refusal_ = reason;
  return endpoints_;
}

std::vector<std::shared_ptr<EndpointState>> EndpointSet::numbered(std::uint32_t qp_num) {
  std::vector<std::shared_ptr<EndpointState>> found;
  const std::lock_guard lock(mutex_);
  for (auto [each, end] = endpoints_.equal_range(qp_num); each != end; ++each) {
    found.push_back(each->second);
  }
  return found;
}

bool EndpointSet::is_stale(const ibv_wc& completion) {
  if (!distrusted_.contains(completion.qp_num)) return false;
  return std::ranges::none_of(numbered(completion.qp_num), [&](const auto& endpoint) {
    return endpoint->is_outstanding(completion.wr_id);
  });
}

}  // namespace cqrt::detail

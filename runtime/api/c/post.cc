// The calls that post a cqrt_endpoint_operation.

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <new>
#include <system_error>

#include "runtime/api/c/connection_handles.h"
#include "runtime/api/c/failure.h"

using namespace cqrt;
using namespace cqrt::detail::c;

namespace {

/// The Operation that lives inside a cqrt_endpoint_operation. C has no destructors, so it is never
/// destroyed, which is sound while an Operation that is not outstanding owns nothing.
class InnerOperation final : public Operation {
 public:
  /// Constructs it at the first post, and again if the host has moved the struct since. It is not
  /// constructed at every post, since that would hide an operation that is still outstanding.
  static InnerOperation& of(cqrt_endpoint_operation& outer) {
    std::uint64_t& constructed_at = outer.internal[0];
    void* const storage = &outer.internal[1];
    const auto address = reinterpret_cast<std::uintptr_t>(&outer);
    if (constructed_at == address) return *std::launder(static_cast<InnerOperation*>(storage));
    constructed_at = address;
    return *new (storage) InnerOperation(outer);
  }

 private:
  explicit InnerOperation(cqrt_endpoint_operation& outer) : outer_(&outer) {}

  void on_complete(const ibv_wc& completion) override { outer_->on_complete(outer_, &completion); }

  cqrt_endpoint_operation* outer_;
};

static_assert(sizeof(std::uint64_t) + sizeof(InnerOperation) <=
                      sizeof(cqrt_endpoint_operation::internal) &&
                  alignof(InnerOperation) <= alignof(cqrt_endpoint_operation),
              "the size of the C struct is frozen, so an Operation cannot grow beyond it");

Endpoint::Deadline read_deadline(std::int64_t limit_ns) {
  if (limit_ns == 0) return {};
  if (limit_ns < 0) refuse("`limit_ns` is negative; use 0 for no limit");
  return std::chrono::nanoseconds(limit_ns);
}

int explain(const char* call, std::error_code error) {
  switch (error.value()) {
    case EBUSY:
      return fail(EBUSY, {call, ": the operation is outstanding; wait for its `on_complete`"});
    case ECANCELED:
      return fail(ECANCELED,
                  {call, ": the endpoint is closing or closed, so it takes no more work"});
    default:
      return result_of(call, error,
                       "post one request, with `next` NULL, that is within the QP's limits; an "
                       "endpoint with `on_message` takes no receives");
  }
}

template <typename Request>
int post(const char* call, const cqrt_endpoint* endpoint, cqrt_endpoint_operation* operation,
         const Request* request, std::int64_t limit_ns) noexcept {
  return guarded(call, [&] {
    required(endpoint, "endpoint");
    required(required(operation, "operation")->on_complete, "on_complete");
    required(request, "request");
    const std::error_code error =
        endpoint->endpoint.post(InnerOperation::of(*operation), *request, read_deadline(limit_ns));
    return error ? explain(call, error) : 0;
  });
}

}  // namespace

int cqrt_endpoint_post_send(const cqrt_endpoint* endpoint, cqrt_endpoint_operation* operation,
                            const ibv_send_wr* request, int64_t limit_ns) {
  return post(__func__, endpoint, operation, request, limit_ns);
}

int cqrt_endpoint_post_receive(const cqrt_endpoint* endpoint, cqrt_endpoint_operation* operation,
                               const ibv_recv_wr* request, int64_t limit_ns) {
  return post(__func__, endpoint, operation, request, limit_ns);
}

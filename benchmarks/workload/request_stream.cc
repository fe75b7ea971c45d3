#include "benchmarks/workload/request_stream.h"

#include <system_error>
#include <utility>

namespace cqrt::bench {

/// Checks and counts a completion as Stream does. If it returns true, the request has its next
/// number and counts as posted, so it must be.
[[gnu::always_inline]] inline bool RequestStream::settle(std::uint64_t& number,
                                                         const ibv_wc& completion) {
  if (!check().accept(number, completion)) [[unlikely]] {
    return false;
  }
  const bool running = !stopped() && !check().saw_failure();
  if (running) {
    number += check().lanes();
    count_posted(1);
  }
  count_handled(1);
  return running;
}

[[gnu::always_inline]] inline void RequestStream::Write::post() {
  if (const std::error_code error = stream_->target_.post(*this, stream_->request_)) [[unlikely]] {
    stream_->count_refused();
    stream_->fail_to_post(error.value());
  }
}

void RequestStream::Write::on_complete(const ibv_wc& completion) {
  if (stream_->settle(number_, completion)) post();
}

Task<> RequestStream::keep_writing(std::uint64_t number) {
  const ibv_sge from = *request_.sg_list;
  const RemoteBuffer into{endpoint().target, endpoint().rkey};
  for (;;) {
    const ibv_wc completion = co_await cqrt::write(target_, from, into);
    if (!settle(number, completion)) co_return;
  }
}

void RequestStream::start(cqrt::Endpoint target) {
  target_ = std::move(target);
  request_ = write_request(0);
  request_.send_flags = 0;
  if (style_ == Style::callbacks) {
    writes_.reserve(depth());
    for (unsigned lane = 0; lane < depth(); ++lane) writes_.emplace_back(*this, lane);
  }

  count_posted(depth());  // Now, so that a drain waits for them even if the core is slow to start.
  const std::error_code error = target_.queue().post([this] {
    for (unsigned lane = 0; lane < depth(); ++lane) {
      if (style_ == Style::callbacks) {
        writes_[lane].post();
      } else {
        spawn(keep_writing(lane));
      }
    }
  });
  if (error) throw std::system_error(error, "posting a function to the queue failed");
}

}  // namespace cqrt::bench

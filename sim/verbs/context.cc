#include "sim/verbs/context.h"

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <unordered_set>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"
#include "runtime/soft/profiles.h"
#include "sim/fabric/environment.h"
#include "sim/wire/end.h"

namespace cqrt::sim {
namespace {

std::string_view setting(const char* variable) {
  const char* const value = secure_getenv(variable);
  return value != nullptr ? value : "";
}

Duration chosen_delay() {
  const std::string_view text = setting(delay_variable);
  Duration::rep nanoseconds = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), nanoseconds);
  if (!text.empty() && (error != std::errc{} || end != text.end() || nanoseconds < 0)) {
    throw detail::make_error(EINVAL, std::string(delay_variable) + " is " + detail::quote(text) +
                                         "; give a whole number of nanoseconds");
  }
  return Duration(nanoseconds);
}

/// The open contexts. A child of fork() must drop their sockets, or its parent's death would go
/// unnoticed. It is never destroyed, since threads may use it while the process exits.
class Contexts {
 public:
  static Contexts& all() {
    static auto* const contexts = new Contexts;
    return *contexts;
  }

  void add(Context& context) {
    const std::lock_guard lock(mutex_);
    open_.insert(&context);
  }

  void close(Context& context) {
    const std::lock_guard lock(mutex_);
    open_.erase(&context);
    context.fabric_wire.stop();
  }

 private:
  Contexts() {
    pthread_atfork([] { all().lock(); }, [] { all().unlock(); },
                   [] {
                     for (Context* each : all().open_) each->fabric_wire.forget_after_fork();
                     all().unlock();
                   });
  }

  void lock() {
    mutex_.lock();
    for (Context* context : open_) context->control_mutex.lock();
  }

  void unlock() {
    for (Context* context : open_) context->control_mutex.unlock();
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::unordered_set<Context*> open_;
};

/// The same for every CQ. Relaxed, since a CQ reaches another thread only through some barrier.
std::atomic<int (*)(ibv_cq_ex*, ibv_poll_cq_attr*)> start_poll_without_wire = nullptr;

}  // namespace

Context::Context(const testing::SoftOptions& chosen, Duration delay)
    : Device(chosen), fabric_wire(*this, delay), without_wire_(ops) {
  device = sim_device();
  cmd_fd = command_file_.fd();
  wire = &fabric_wire;
  wrap_data_path();
  abi_compat = __VERBS_ABI_IS_EXTENDED;
  verbs_context& calls = extended_calls();
  calls.sz = sizeof calls;
  add_device_calls(calls);
  add_cq_calls(calls);
  add_qp_calls(calls);
}

Context& Context::open() {
  testing::SoftOptions options = soft::find_profile(setting(like_variable)).options;
  options.ack_timeout = decltype(options.ack_timeout)::max();  // As in libibverbs.
  const auto context = std::make_shared<Context>(options, chosen_delay());
  Contexts::all().add(*context);
  context->self_ = context;
  return *context;
}

void Context::close() {
  const std::shared_ptr<Context> last_use = std::move(self_);
  Contexts::all().close(*this);
}

void Context::wrap_data_path() {
  ops.poll_cq = [](ibv_cq* cq, int wanted, ibv_wc* entries) {
    Context& self = of(cq->context);
    return self.fabric_wire.poll(0,
                                 [&] { return self.without_wire_.poll_cq(cq, wanted, entries); });
  };
  ops.req_notify_cq = [](ibv_cq* cq, int solicited_only) {
    Context& self = of(cq->context);
    const int error = self.without_wire_.req_notify_cq(cq, solicited_only);
    self.fabric_wire.expect_sleep();
    return error;
  };
  ops.post_send = [](ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    const int error = of(qp->context).without_wire_.post_send(qp, request, refused);
    End::of(qp).send_posted();
    return error;
  };
}

void Context::adopt(ibv_cq_ex& cq) {
  start_poll_without_wire.store(cq.start_poll, std::memory_order_relaxed);
  cq.start_poll = [](ibv_cq_ex* cq, ibv_poll_cq_attr* attributes) {
    return of(cq->context).fabric_wire.poll(ENOENT, [&] {
      return start_poll_without_wire.load(std::memory_order_relaxed)(cq, attributes);
    });
  };
}

}  // namespace cqrt::sim

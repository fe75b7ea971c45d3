#include "runtime/soft/faults.h"

#include <array>
#include <cerrno>

#include "runtime/base/errors.h"
#include "runtime/base/text.h"

namespace cqrt::soft {
namespace {

// In the order of Call.
constexpr std::array call_names{
    "ibv_query_device",
    "ibv_alloc_pd",
    "ibv_dealloc_pd",
    "ibv_reg_mr",
    "ibv_dereg_mr",
    "ibv_create_comp_channel",
    "ibv_destroy_comp_channel",
    "ibv_create_cq",
    "ibv_resize_cq",
    "ibv_modify_cq",
    "ibv_destroy_cq",
    "ibv_create_srq",
    "ibv_destroy_srq",
    "ibv_create_qp",
    "ibv_modify_qp",
    "ibv_query_qp",
    "ibv_destroy_qp",
    "ibv_post_send",
    "ibv_post_recv",
    "ibv_post_srq_recv",
    "ibv_poll_cq",
    "ibv_req_notify_cq",
    "ibv_get_cq_event",
    "ibv_get_async_event",
};
static_assert(call_names.size() == static_cast<std::size_t>(Call::get_async_event) + 1);

}  // namespace

int Faults::check_planned(Call call) {
  const std::lock_guard lock(mutex_);
  if ((counted_calls_ & bit(call)) == 0 || --countdown_ > 0) return 0;
  counted_calls_ = 0;
  update_watched();
  return error_;
}

void Faults::kill() {
  const std::lock_guard lock(mutex_);
  dead_ = true;
  update_watched();
}

void Faults::fail_call(unsigned nth, int error, const std::string& name) {
  const std::uint32_t calls = calls_named(name);
  if (nth > 0 && error <= 0) {
    throw detail::make_error(EINVAL, "fail_call: " + std::to_string(error) +
                                         " is not an errno value; pass one such as ENOMEM");
  }
  const std::lock_guard lock(mutex_);
  counted_calls_ = nth > 0 ? calls : 0;
  countdown_ = nth;
  error_ = error;
  update_watched();
}

void Faults::before_arming(std::function<void(ibv_cq*)> hook) {
  auto shared = hook ? std::make_shared<decltype(hook)>(std::move(hook)) : nullptr;
  const std::lock_guard lock(mutex_);
  arming_hook_.swap(shared);  // The old hook dies after the unlock: it may own verbs objects.
  update_watched();
}

std::uint32_t Faults::calls_named(const std::string& name) {
  if (name.empty()) return bit(Call::post_send) - 1;
  std::string known;
  for (std::size_t index = 0; index < call_names.size(); ++index) {
    if (name == call_names[index]) return bit(static_cast<Call>(index));
    known.append(index > 0 ? ", " : "").append(call_names[index]);
  }
  throw detail::make_error(
      EINVAL, "fail_call: no call is named " + detail::quote(name) + "; use one of " + known);
}

int Faults::apply(Call call, ibv_cq* arming) {
  if (arming != nullptr) {
    std::unique_lock lock(mutex_);
    const auto hook = arming_hook_;
    lock.unlock();
    if (hook) (*hook)(arming);
  }
  const int planned = check_planned(call);
  return dead_ ? EIO : planned;
}

void Faults::update_watched() {
  const std::uint32_t hooked = arming_hook_ ? bit(Call::req_notify_cq) : 0;
  watched_.store(dead_ ? ~0U : counted_calls_ | hooked, std::memory_order_relaxed);
}

}  // namespace cqrt::soft

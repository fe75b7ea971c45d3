#include "runtime/soft/followup.h"

#include <utility>

#include "runtime/soft/channel.h"
#include "runtime/soft/qp.h"

namespace cqrt::soft {

void Followup::wake(Channel& channel) {
  // Few calls raise two events, so only the last wake-up is put off.
  if (Channel* earlier = std::exchange(channel_, &channel)) earlier->wake();
}

void Followup::advance(std::uint32_t qp_number) { qp_numbers_.push_back(qp_number); }

void Followup::finish() {
  for (;;) {
    // Before the mutex, whose holder may be freeing the channel and waiting for this wake-up.
    if (Channel* channel = std::exchange(channel_, nullptr)) channel->wake();
    if (qp_numbers_.empty()) return;
    const std::lock_guard lock(device_.control_mutex);
    for (const std::uint32_t number : std::exchange(qp_numbers_, {})) {
      if (Qp* qp = device_.find_qp(number)) qp->advance(*this);
    }
  }
}

}  // namespace cqrt::soft

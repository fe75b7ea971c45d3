#include "cli/soak/server/side.h"

#include <cqrt/core.h>

#include <optional>

namespace cqrt::soak {

Side::Scope::Scope(Side& side, bool own) {
  // Only at first, since a lock in every callback would hide the runtime's lack of ordering.
  if (!side.ready) const std::lock_guard opened(side.opening_);
  side.server.callbacks.fetch_add(1, std::memory_order_relaxed);
  if (side.server.closed() || (own && side.closed)) {
    side.violation(Count::after_close, "a callback ran after on_closed, or after open had failed");
  }
  home_ = side.home;
  if (home_ == nullptr) return;
  if (!home_->overlaps.enter(0, /*alone=*/true)) {
    side.violation(Count::overlapped, "two callbacks of its queue ran at once");
  }
  if (const char* const wrong = home_->territory.trespass(this_core(), side.server.movable())) {
    side.violation(Count::misplaced, wrong);
  }
}

Side::Scope::~Scope() {
  if (home_ != nullptr) home_->overlaps.leave(0, /*alone=*/true);
}

void Side::violation(Count count, const std::string& message, std::uint64_t amount) const {
  stage.violation(count, "shared endpoint " + std::to_string(id % 256) + ": " + message, amount);
}

Region Side::register_memory(void* address, std::size_t length) const {
  constexpr unsigned access =
      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  return {created(testing::reg_mr(server.pd(), address, length, access), "ibv_reg_mr"),
          testing::dereg_mr};
}

bool Side::judge_post(std::error_code refusal, bool too_late) {
  if (!refusal) {
    if (too_late) violation(Count::other_violations, "it took a post after close or shutdown");
    return true;
  }
  stage.tally.add(Count::posts_refused);
  if (refusal == std::errc::operation_canceled) {
    health.explain("it refused a post");
  } else {
    violation(Count::other_violations, "it refused a post: " + refusal.message());
  }
  return false;
}

void Side::judge_status(const ibv_wc& completion, Time deadline, bool must_miss) {
  stage.tally.add(Count::completions);
  const char* const status = ibv_wc_status_str(completion.status);
  if (completion.status == IBV_WC_RESP_TIMEOUT_ERR) {
    stage.tally.add(Count::deadlines_missed);
    if (Time::clock::now() < deadline) violation(Count::wrong_statuses, "it timed out early");
  } else if (must_miss && health.has_one_reason()) {
    violation(Count::wrong_statuses, std::string("a missed deadline gave: ") + status);
  }
  if (completion.status == IBV_WC_SUCCESS) return;
  if (completion.status == IBV_WC_GENERAL_ERR) {
    stage.tally.add(Count::posts_refused_by_device);
    if (completion.vendor_err == Server::refusal) health.note_refusal();
    if (static_cast<int>(completion.vendor_err) <= 0) {
      violation(Count::wrong_statuses, "a refusal came without its errno value");
    }
  } else if (completion.status != IBV_WC_WR_FLUSH_ERR &&
             completion.status != IBV_WC_RESP_TIMEOUT_ERR) {
    health.note_failure();
  }
  health.explain(std::string("an operation failed: ") + status);
}

void Side::close() {
  health.doom();
  hang_up();
}

void Side::hang_up() {
  if (!endpoint) return;
  endpoint.close();
  refuses_posts_ = true;
}

void Side::shutdown(std::chrono::nanoseconds linger) {
  stage.tally.add(Count::shutdowns);
  health.doom();
  if (linger >= std::chrono::hours(1)) lingers_ = true;
  endpoint.shutdown(linger);
  refuses_posts_ = true;
}

bool Side::knows_every_effect() const {
  // A real device may carry out a request whose ack is then lost.
  if (stage.adapter.soft() == nullptr) return false;
  // The request that cqrt posts to end a chain which was refused part-way may be refused too.
  if (posted_bad_opcode && server.refusals != 0) return false;
  return !stage.killed && !home->may_overrun() && !server.hung && !health.closed_in_hang;
}

}  // namespace cqrt::soak

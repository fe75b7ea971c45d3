#include "benchmarks/workload/open_loop.h"

#include <sys/prctl.h>

#include <algorithm>
#include <random>
#include <thread>

namespace cqrt::bench {
namespace {

using namespace std::chrono_literals;

/// Linux lets a sleep run 50 us over by default, which would all count as latency.
class PreciseSleeps {
 public:
  PreciseSleeps() { prctl(PR_SET_TIMERSLACK, 1UL); }
  PreciseSleeps(const PreciseSleeps&) = delete;
  PreciseSleeps& operator=(const PreciseSleeps&) = delete;
  ~PreciseSleeps() { prctl(PR_SET_TIMERSLACK, static_cast<unsigned long>(before_)); }

 private:
  int before_ = prctl(PR_GET_TIMERSLACK);
};

}  // namespace

bool Probe::has_room() {
  if (posted() - known_handled_ >= depth()) known_handled_ = handled();
  return posted() - known_handled_ < depth();
}

void Probe::send(Time due) {
  ibv_send_wr request = write_request(posted());
  due_of(request.wr_id).store(due, std::memory_order_relaxed);
  post(&request, 1);
}

void Generator::run(Duration length, bool recorded) {
  const PreciseSleeps precise_sleeps;
  std::mt19937_64 random(recorded ? seed_ : ~seed_);
  std::exponential_distribution<double> exponential;
  const auto gap = [&] { return duration_cast<Duration>(mean_gap_ * exponential(random)); };

  const Time start = Clock::now();
  const Time end = start + length;
  // A load that is only a little behind at the end may catch up.
  const Time last_post = end + (recorded ? 10ms : 0ms);
  for (Time due = start + std::min(gap(), length / 2); due <= end; due += gap()) {
    Probe& probe = *probes_[random() % probes_.size()];
    Time now = wait_until(due);
    while (now < last_post && !probe.has_room()) now = wait_until(now + 5us);

    if (now < last_post) {
      probe.send(recorded ? due : Probe::warming_up);
      if (recorded) lateness_.record(now - due);
    } else if (recorded) {
      unsent_.record(now - due);
    }
  }
  std::this_thread::sleep_until(end);
}

Time Generator::wait_until(Time due) const {
  if (pacing_ == Pacing::sleep) {
    // After a long gap the subject has gone to sleep, and it is harmless to wake early and spin.
    const bool long_gap = due - Clock::now() > 1ms;
    std::this_thread::sleep_until(long_gap ? due - 150us : due);
  } else if (pacing_ == Pacing::yield) {
    // A thread that has been woken need not preempt this one, and could wait for a whole time
    // slice. The end of the gap is left alone, so that no system call makes the message late.
    while (due - Clock::now() > 20us) std::this_thread::yield();
  }
  return spin_until(due);
}

}  // namespace cqrt::bench

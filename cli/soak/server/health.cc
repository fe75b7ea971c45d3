#include "cli/soak/server/health.h"

#include <algorithm>

namespace cqrt::soak {

unsigned Health::reasons() const {
  const auto disturbed = [](const Home* home) { return home != nullptr && home->disturbed(); };
  const bool shared =
      server_.closing() || server_.stage.killed || std::ranges::any_of(homes_, disturbed);
  return reasons_ + (shared ? 2 : 0);  // Those are never the caller's own.
}

bool Health::must_close() const {
  const auto ends = [](const Home* home) { return home != nullptr && home->ends_endpoints(); };
  return doomed_ || server_.closing() || server_.stage.killed || std::ranges::any_of(homes_, ends);
}

void Health::explain(const std::string& symptom) {
  const std::lock_guard lock(mutex_);
  doomed_ = true;
  if (!sound()) return;
  add_risk();
  // The device chooses whose post it refuses, and the partner may notice first.
  if (++server_.refusals_blamed <= server_.refusals) {
    blamed_on_refusal_ = symptom;
  } else {
    server_.stage.violation(Count::uncontained, name_ + ": healthy, but " + symptom);
  }
}

void Health::finish() const {
  if (blamed_on_refusal_.empty() || saw_refusal_ || refusal_overtaken_) return;
  // The receives that cqrt posts by itself have no operation to tell of their refusal.
  if (server_.refuses_receives) return;
  server_.stage.violation(Count::uncontained,
                          name_ + ": no operation told of a refusal, but " + blamed_on_refusal_);
}

}  // namespace cqrt::soak

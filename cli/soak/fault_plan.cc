#include "cli/soak/fault_plan.h"

#include <array>

namespace cqrt::soak {
namespace {

constexpr unsigned most_faults = 3;

/// Faults that meet in the same state of the runtime. Chance alone would seldom draw them together.
constexpr auto accomplices = std::to_array<std::array<Fault, most_faults>>({
    {Fault::reused_qp_number, Fault::failed_qp, Fault::late_events},
    {Fault::hung_adapter, Fault::reused_qp_number, Fault::failed_qp},
    {Fault::late_events, Fault::device_death, Fault::overrun},
    {Fault::failed_arming, Fault::overrun, Fault::device_death},
});

}  // namespace

FaultPlan::FaultPlan(bool on_soft, bool for_server, Dice dice) {
  const Fault last_on_soft = for_server ? Fault::refused_post : Fault::device_death;
  const unsigned kinds = static_cast<unsigned>(on_soft ? last_on_soft : Fault::failed_qp) + 1;
  const unsigned count = dice.below(std::min(kinds, most_faults) + 1);
  if (on_soft && count > 1 && dice.one_in(4)) {
    const auto& chosen = accomplices.at(dice.below(accomplices.size()));
    faults_.assign(chosen.begin(), chosen.begin() + count);
  }
  // It has several forms, and only a server meets it.
  if (on_soft && for_server && faults_.size() < count && dice.one_in(4)) {
    faults_.push_back(Fault::refused_post);
  }
  while (faults_.size() < count) {
    if (const auto fault = static_cast<Fault>(dice.below(kinds)); !has(fault)) {
      faults_.push_back(fault);
    }
  }
  // Nothing more can happen to a dead device.
  if (std::erase(faults_, Fault::device_death) != 0) faults_.push_back(Fault::device_death);
}

bool FaultPlan::needs_own_device() const {
  return std::ranges::any_of(faults_, [](Fault fault) { return fault >= Fault::failed_poll; });
}

std::string FaultPlan::describe() const {
  std::string names;
  for (const Fault fault : faults_) {
    if (!names.empty()) names += ", ";
    names += fault_names.at(static_cast<std::size_t>(fault));
  }
  return names.empty() ? "no fault" : names;
}

}  // namespace cqrt::soak

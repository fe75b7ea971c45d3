#include "affinity/sim.h"

#include <dlfcn.h>

namespace cqrt::affinity {
namespace {

auto find_provider_call() {
  return reinterpret_cast<const char* (*)(ibv_context*)>(dlsym(RTLD_DEFAULT, "cqrt_sim_provider"));
}

}  // namespace

bool is_under_sim() { return find_provider_call() != nullptr; }

Adapter sim_adapter() { return {.name = "sim0", .ports = {{.active = true}}, .emulated = true}; }

std::optional<std::string_view> provider_under_sim(ibv_context* context) {
  const auto provider_of = find_provider_call();
  if (provider_of == nullptr) return std::nullopt;
  return provider_of(context);
}

}  // namespace cqrt::affinity

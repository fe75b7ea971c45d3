// libibverbs' names and numbers for its enums. Programs compare these texts, so they are the same.

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <span>

namespace cqrt::sim {
namespace {

const char* name_at(std::span<const char* const> names, int index) {
  return static_cast<std::size_t>(index) < names.size() ? names[index] : "unknown";
}

struct Rate {
  int multiple;  ///< Of 2.5 Gb/s, or -1.
  int mbps;
};

// In the order of ibv_rate.
constexpr std::array<Rate, 25> rates{
    {{-1, -1},     {-1, -1},      {1, 2500},     {4, 10000},    {12, 30000},
     {2, 5000},    {8, 20000},    {16, 40000},   {24, 60000},   {32, 80000},
     {48, 120000}, {-1, 14062},   {-1, 56250},   {-1, 112500},  {-1, 168750},
     {-1, 25781},  {-1, 103125},  {-1, 206250},  {-1, 309375},  {11, 28125},
     {20, 53125},  {160, 425000}, {240, 637500}, {320, 850000}, {480, 1275000}}};

int figure_of(ibv_rate rate, int Rate::*figure) {
  return static_cast<std::size_t>(rate) < rates.size() ? rates[rate].*figure : -1;
}

ibv_rate rate_with(int Rate::*figure, int value) {
  for (std::size_t index = 0; index < rates.size(); ++index) {
    if (rates[index].*figure == value) return static_cast<ibv_rate>(index);
  }
  return IBV_RATE_MAX;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* ibv_wc_status_str(ibv_wc_status status) {
  static constexpr std::array names{"success",
                                    "local length error",
                                    "local QP operation error",
                                    "local EE context operation error",
                                    "local protection error",
                                    "Work Request Flushed Error",
                                    "memory management operation error",
                                    "bad response error",
                                    "local access error",
                                    "remote invalid request error",
                                    "remote access error",
                                    "remote operation error",
                                    "transport retry counter exceeded",
                                    "RNR retry counter exceeded",
                                    "local RDD violation error",
                                    "remote invalid RD request",
                                    "aborted error",
                                    "invalid EE context number",
                                    "invalid EE context state",
                                    "fatal error",
                                    "response timeout error",
                                    "general error",
                                    "TM error",
                                    "TM software rendezvous"};
  return name_at(names, status);
}

const char* ibv_event_type_str(ibv_event_type type) {
  static constexpr std::array names{"CQ error",
                                    "local work queue catastrophic error",
                                    "invalid request local work queue error",
                                    "local access violation work queue error",
                                    "communication established",
                                    "send queue drained",
                                    "path migrated",
                                    "path migration request error",
                                    "local catastrophic error",
                                    "port active",
                                    "port error",
                                    "LID change",
                                    "P_Key change",
                                    "SM change",
                                    "SRQ catastrophic error",
                                    "SRQ limit reached",
                                    "last WQE reached",
                                    "client reregistration",
                                    "GID table change",
                                    "WQ fatal"};
  return name_at(names, type);
}

const char* ibv_node_type_str(ibv_node_type type) {
  static constexpr std::array names{"unknown",           "InfiniBand channel adapter",
                                    "InfiniBand switch", "InfiniBand router",
                                    "iWARP NIC",         "usNIC",
                                    "usNIC UDP",         "unspecified"};
  return name_at(names, type);
}

const char* ibv_port_state_str(ibv_port_state state) {
  static constexpr std::array names{"no state change (NOP)", "down", "init", "armed", "active",
                                    "active defer"};
  return name_at(names, state);
}

int ibv_rate_to_mult(ibv_rate rate) { return figure_of(rate, &Rate::multiple); }
int ibv_rate_to_mbps(ibv_rate rate) { return figure_of(rate, &Rate::mbps); }
ibv_rate mult_to_ibv_rate(int multiple) { return rate_with(&Rate::multiple, multiple); }
ibv_rate mbps_to_ibv_rate(int mbps) { return rate_with(&Rate::mbps, mbps); }

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace cqrt::sim

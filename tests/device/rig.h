#pragma once

#include <cqrt/error.h>
#include <cqrt/testing.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/device/verbs.h"

namespace cqrt::testing {

using Ids = std::vector<std::uint64_t>;
using Entries = std::vector<ibv_wc>;

inline constexpr unsigned full_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// One end of a connection, with one CQ for both directions.
struct End {
  ibv_cq* cq = nullptr;
  ibv_qp* qp = nullptr;
};

/// A send request that owns its buffer list.
struct Send {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::uint64_t id = 0;
  std::vector<ibv_sge> buffers{};
  ibv_sge remote{};
  unsigned flags = IBV_SEND_SIGNALED;
  std::uint32_t immediate = 0;
  std::uint64_t compare_add = 0;
  std::uint64_t swap = 0;
};

/// A fixture with a device, registered memory and a non-blocking channel. It destroys whatever the
/// test made through it and has not destroyed. Helpers throw if a step fails or never happens.
class Rig : public ::testing::Test {
 protected:
  void open(std::shared_ptr<ibv_context> opened);
  /// Opens a new software device.
  SoftDevice start(const SoftOptions& options = {});
  void TearDown() override;
  const detail::Verbs& verbs() const { return detail::Verbs::of(context.get()); }

  ibv_cq* make_cq(int depth = 64);
  ibv_srq* make_srq(unsigned depth = 8);
  ibv_mr* make_mr(std::size_t offset, std::size_t length, unsigned access);
  ibv_qp* make_qp(ibv_cq* cq, ibv_srq* srq = nullptr, unsigned depth = 16);
  End make_end(ibv_srq* srq = nullptr);
  std::pair<End, End> make_pair();
  int destroy(ibv_cq* cq);
  int destroy(ibv_qp* qp);
  int destroy(ibv_mr* mr);

  /// A part of `memory`, under the key of `region` or else of `mr`.
  ibv_sge local(std::size_t offset, std::uint32_t length, const ibv_mr* region = nullptr) const;
  ibv_sge remote(std::size_t offset, std::uint32_t length, const ibv_mr* region = nullptr) const;
  Send write(std::uint64_t id) const;
  /// Has `end` put one entry into its CQ, and polls it.
  void complete_one(const End& end) const;

  ibv_qp_state state_of(ibv_qp* qp) const;
  ibv_cq* next_event() const;
  /// Skips, and acks, events of other types. The caller acks the one that it gets.
  ibv_async_event next_async_event(ibv_event_type type) const;

  std::shared_ptr<ibv_context> context;
  ibv_pd* pd = nullptr;
  ibv_comp_channel* channel = nullptr;
  ibv_mr* mr = nullptr;
  std::string memory = std::string(4096, '.');

 private:
  std::vector<ibv_cq*> cqs_;
  std::vector<ibv_qp*> qps_;
  std::vector<ibv_srq*> srqs_;
  std::vector<ibv_mr*> mrs_;
};

/// Posts one list. Returns the errno value, and the id of the refused request in `refused`.
int post(ibv_qp* qp, std::vector<Send> sends, std::uint64_t* refused = nullptr);
int post_receive(ibv_qp* qp, std::uint64_t id, std::vector<ibv_sge> buffers = {});
int post_receive(ibv_srq* srq, std::uint64_t id, std::vector<ibv_sge> buffers = {});
int move_to(ibv_qp* qp, ibv_qp_state state);

/// Waits for that many entries.
Entries take(ibv_cq* cq, std::size_t count);
Ids ids_of(const Entries& entries);
Ids flushed_ids_of(const Entries& entries);
void await(const std::function<bool()>& condition, const char* what);

void set_blocking(int fd, bool blocking);
bool becomes_readable(int fd);
// Each of these watches for a moment, so a loaded machine can only make it miss a fault.
bool stays_quiet(int fd);
bool stays_empty(ibv_cq* cq);
/// Runs `call` on another thread: true if it returns 0, and only once `release` has run.
bool blocks_until(const std::function<int()>& call, const std::function<void()>& release);

/// Whether `call` throws an Error with that code, whose text has each of `words`.
::testing::AssertionResult fails_with(int code, const std::vector<std::string>& words,
                                      const std::function<void()>& call);

}  // namespace cqrt::testing

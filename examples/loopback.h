#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

namespace example {

/// Stands in for a daemon's own set-up code: a PD, some registered words, and QPs that talk to
/// each other. It works on any device. Its calls throw std::system_error.
class Loopback {
 public:
  static constexpr unsigned requests = 16;  ///< The size of each work queue.

  /// With no `port`, the QPs use the first that is active.
  explicit Loopback(ibv_context* context, std::optional<unsigned> port = {});
  Loopback(const Loopback&) = delete;
  Loopback& operator=(const Loopback&) = delete;
  ~Loopback() = default;

  /// Two connected QPs, which the caller destroys with cqrt::testing::destroy_qp.
  [[nodiscard]] std::pair<ibv_qp*, ibv_qp*> connect(ibv_cq* first, ibv_cq* second) const;

  [[nodiscard]] std::uint64_t& word(std::size_t index) { return words_.at(index); }
  [[nodiscard]] ibv_sge buffer(std::size_t index) const;
  [[nodiscard]] std::uint32_t rkey() const { return region_->rkey; }

 private:
  [[nodiscard]] ibv_qp* create_qp(ibv_cq* cq) const;

  std::optional<unsigned> port_;
  std::array<std::uint64_t, 8> words_{};
  std::unique_ptr<ibv_pd, int (*)(ibv_pd*)> pd_;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_;
};

}  // namespace example

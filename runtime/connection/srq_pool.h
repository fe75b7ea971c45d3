#pragma once

#include <cqrt/connections.h>

#include <algorithm>
#include <memory>
#include <string>

#include "runtime/connection/receive_pool.h"
#include "runtime/connection/shortage_watch.h"
#include "runtime/device/device_state.h"

namespace cqrt::detail {

/// An SRQ and its buffers.
///
/// Thread: any.
class SrqPool final : public ReceivePool, private ShortageWatch::Subject {
 public:
  /// Returns it with its receives posted. Throws Error.
  static std::shared_ptr<SrqPool> create(const DeviceState& device, ibv_pd* pd,
                                         const SharedReceivesOptions& options);

  SrqPool(const DeviceState& device, ibv_pd* pd, Shape shape, std::string label);
  ~SrqPool() override;

  [[nodiscard]] ibv_srq* srq() const { return srq_; }
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] SharedReceivesStats stats() const;

 private:
  int post(ibv_recv_wr& first, ibv_recv_wr*& refused) override;
  void after_refill() override;
  ShortageWatch::Finding examine() override;
  void ask_for_event() override;

  [[nodiscard]] unsigned low_mark() const { return std::max(shape().window / 8, 1U); }
  /// These need the mutex.
  [[nodiscard]] unsigned held() const;
  [[nodiscard]] ShortageWatch::Finding blame_holder() const;

  const std::string label_;
  const std::shared_ptr<DeviceEvents> events_;
  const std::shared_ptr<ShortageWatch> watch_;
  ibv_srq* srq_ = nullptr;
  std::uint64_t id_ = 0;  // In the ReceivesRegistry.
};

}  // namespace cqrt::detail

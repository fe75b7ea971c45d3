#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <mutex>
#include <unordered_map>

namespace cqrt::detail {

/// Which QPs have raised IBV_EVENT_QP_LAST_WQE_REACHED. A QP on an SRQ raises it once, when it
/// fails, which may be long before the host retires it.
///
/// cqrt is not told when a QP is destroyed, and a new one may get the same address and number. So a
/// record also holds the QP's count of acked events, which starts again from zero in a new QP.
///
/// Thread: any.
class LastWqeRecords {
 public:
  /// Call it for every event of a QP, before the ack.
  void note(ibv_qp* qp, ibv_event_type type);
  [[nodiscard]] bool reached(ibv_qp* qp) const;
  void forget(ibv_qp* qp);

 private:
  struct Record {
    std::uint32_t qp_num;
    std::uint32_t events_before;
  };

  mutable std::mutex mutex_;
  std::unordered_map<ibv_qp*, Record> records_;
};

}  // namespace cqrt::detail

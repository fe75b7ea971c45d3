#pragma once

#include <cqrt/config.h>
#include <cqrt/device.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "runtime/base/services.h"
#include "runtime/device/cq_maker.h"
#include "runtime/device/device_events.h"
#include "runtime/device/provider.h"
#include "runtime/device/verbs.h"

namespace cqrt::detail {

/// A context in use by a runtime, and the completion channel of each core on it.
///
/// Thread: any. Lifetime: shared by the host's handles and by each CQ until it is destroyed.
class DeviceState {
 public:
  struct Limits {
    unsigned depth = 0;        ///< Of a CQ.
    unsigned qp_requests = 0;  ///< In one work queue.
    unsigned buffers = 0;      ///< Of one request.
    unsigned srq_receives = 0;
  };

  /// `context` owns nothing if it is borrowed. Throws Error.
  DeviceState(std::shared_ptr<ibv_context> context, std::shared_ptr<Services> services,
              DeviceOptions options);
  ~DeviceState();

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] const Verbs& verbs() const { return verbs_; }
  [[nodiscard]] const Provider& provider() const { return provider_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  /// "device 'NAME'", for messages.
  [[nodiscard]] std::string label() const;
  [[nodiscard]] unsigned max_depth() const { return limits_.depth; }
  [[nodiscard]] const Limits& limits() const { return limits_; }
  [[nodiscard]] const std::shared_ptr<Services>& services() const { return services_; }
  [[nodiscard]] const std::shared_ptr<DeviceEvents>& events() const { return events_; }

  /// Makes a CQ on that core's vector, and on the core's channel or a new one. It has no channel if
  /// the device has no completion events. Returns 0 or an errno value, and throws Error if the
  /// channel fails. `features` is as in CqMaker::create.
  int create_cq(unsigned core, int size, bool own_channel, CqFeatures& features, ibv_cq*& cq);
  [[nodiscard]] bool host_creates_cqs() const { return maker_.has_hook(); }
  /// At the end of the runtime.
  void drop_create_cq() { maker_.drop_hook(); }
  /// A CQ is gone. Destroys its channel, unless that is a core's.
  void release_channel(ibv_comp_channel* channel);
  /// Warns, once, that the device has no completion events, so a core that could sleep will not.
  void warn_of_polling() noexcept;
  /// Warns, once, if the device refuses.
  void moderate(ibv_cq* cq, const Moderation& moderation);
  /// Takes over a CQ that QPs still used when the runtime ended.
  void adopt(ibv_cq* cq);
  /// A CQ will never be destroyed, so its channel and the context must stay too.
  void note_leaked_cq();

  struct Vector {
    unsigned number;
    bool named;  ///< By the config, so no other will do.
  };

  // Set before the device is shared.
  unsigned port = 1;
  std::optional<unsigned> numa;
  std::vector<Vector> vectors;  ///< By core.

 private:
  ibv_comp_channel* create_channel() const;
  void destroy_channel(ibv_comp_channel* channel, bool cqs_remain) const;
  ibv_comp_channel* channel_of(unsigned core);
  ibv_comp_channel* add_own_channel();
  int create_cq_on(ibv_comp_channel* channel, unsigned core, int size, CqFeatures& features,
                   ibv_cq*& cq);
  void warn_once(std::atomic<bool>& warned, const std::string& text);

  std::shared_ptr<ibv_context> context_;
  const Verbs& verbs_;
  const Provider& provider_;
  const std::string name_;
  const std::shared_ptr<Services> services_;
  const std::shared_ptr<DeviceEvents> events_;
  CqMaker maker_;
  Limits limits_;
  // These order nothing.
  std::atomic<unsigned> working_vector_ = 0;  // The last that took a CQ.
  std::atomic<bool> warned_of_moderation_ = false;
  std::atomic<bool> warned_of_polling_ = false;
  std::atomic<bool> warned_of_vector_ = false;

  std::mutex mutex_;
  std::vector<ibv_comp_channel*> channels_;  // By core.
  std::unordered_set<ibv_comp_channel*> own_channels_;
  std::vector<ibv_cq*> adopted_;
  unsigned leaked_cqs_ = 0;
};

}  // namespace cqrt::detail

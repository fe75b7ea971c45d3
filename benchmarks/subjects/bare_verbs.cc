#include "benchmarks/subjects/bare_verbs.h"

#include <cqrt/testing.h>
#include <fcntl.h>

#include "benchmarks/measure/threads.h"

namespace cqrt::bench {
namespace {

unsigned vector_of(const Setup& setup, unsigned core) {
  return setup.vector.value_or(core % setup.context->num_comp_vectors);
}

void moderate(const Setup& setup, ibv_cq* cq) {
  const auto& moderation = setup.config.moderation;
  if (!moderation) return;
  ibv_modify_cq_attr attributes{};
  attributes.attr_mask = IBV_CQ_ATTR_MODERATE;
  attributes.moderate.cq_count = moderation->count;
  attributes.moderate.cq_period = moderation->period.count();
  ibv_modify_cq(cq, &attributes);  // Where the device has none, cqrt does without too.
}

}  // namespace

Owned<ibv_comp_channel> create_channel(const Setup& setup) {
  return own("ibv_create_comp_channel", testing::create_comp_channel(setup.context),
             testing::destroy_comp_channel);
}

void unblock(ibv_comp_channel* channel) {
  fcntl(channel->fd, F_SETFL, fcntl(channel->fd, F_GETFL) | O_NONBLOCK);
}

Owned<ibv_cq> create_cq(const Setup& setup, unsigned core, unsigned depth,
                        ibv_comp_channel* channel, void* cq_context) {
  const ScopedPin near_its_poller(setup.cpus.at(core));
  Owned<ibv_cq> cq = own("ibv_create_cq",
                         testing::create_cq(setup.context, static_cast<int>(depth), cq_context,
                                            channel, static_cast<int>(vector_of(setup, core))),
                         testing::destroy_cq);
  moderate(setup, cq.get());
  return cq;
}

Owned<ibv_cq_ex> create_extended_cq(const Setup& setup, unsigned core, unsigned depth) {
  const ScopedPin near_its_poller(setup.cpus.at(core));
  ibv_cq_init_attr_ex attributes{};
  attributes.cqe = depth;
  attributes.comp_vector = vector_of(setup, core);
  ibv_cq_init_attr_ex without_lock = attributes;
  without_lock.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
  without_lock.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;

  ibv_cq_ex* made = testing::create_cq_ex(setup.context, &without_lock);
  // Only a refusal of the flag may leave the baseline with a lock.
  if (made == nullptr && (errno == EOPNOTSUPP || errno == ENOSYS || errno == EINVAL)) {
    made = testing::create_cq_ex(setup.context, &attributes);
  }
  Owned<ibv_cq_ex> cq = own<ibv_cq_ex>("ibv_create_cq_ex", made, [](ibv_cq_ex* ended) {
    return testing::destroy_cq(ibv_cq_ex_to_cq(ended));
  });
  moderate(setup, ibv_cq_ex_to_cq(made));
  return cq;
}

}  // namespace cqrt::bench

// The faults that a server's episode injects. Its other steps are in server_episode.cc.

#include <cerrno>
#include <chrono>
#include <string>

#include "cli/soak/server/server_episode.h"
#include "runtime/device/verbs.h"

namespace cqrt::soak {

void ServerEpisode::inject(Fault fault) {
  Peer* const peer = any_peer();
  if (stage_->killed || peer == nullptr) return;
  const testing::SoftDevice* const soft = stage_->adapter.soft();
  if (dice_.one_in(2)) send(*peer);  // So that the fault meets requests in every state.
  switch (fault) {
    case Fault::throwing_handler:
      ++server_.throws_asked;
      return send(*peer);
    case Fault::failed_qp:
      return fail_qp(*peer);
    case Fault::port_flap:
      stage_->note(fault);
      return stage_->adapter.flap_port();
    case Fault::overrun:
      return overrun(*peer);
    case Fault::failed_poll:
      fail_call(fault, "ibv_poll_cq");
      return send(*peer);
    case Fault::failed_arming:
      return fail_arming();
    case Fault::failed_call:
      fail_call(fault, dice_.pick({"ibv_get_cq_event", "ibv_get_async_event", "ibv_create_cq",
                                   "ibv_query_qp", "ibv_create_qp", "ibv_reg_mr"}));
      return add_link();
    case Fault::hung_adapter:
      if (server_.hung.exchange(true)) return resume();
      stage_->note(fault);
      return soft->hang();
    case Fault::reused_qp_number:
      peer->side.close();
      return await_rest();
    case Fault::late_events:
      peer->with_qp([soft](ibv_qp* qp) {
        soft->raise({.element = {.qp = qp}, .event_type = IBV_EVENT_COMM_EST});
      });
      return;
    case Fault::device_death:
      stage_->note(fault);
      stage_->killed = true;
      return soft->kill();
    case Fault::refused_post:
      return refuse_post(*peer);
  }
}

void ServerEpisode::fail_qp(Peer& peer) {
  const testing::SoftDevice* const soft = stage_->adapter.soft();
  if (peer.side.health.sound()) stage_->note(Fault::failed_qp);
  if (dice_.one_in(2)) {
    return peer.sends.burst(dice_.size_up_to(64),
                            dice_.pick({Twist::bad_local_key, Twist::bad_remote_key}));
  }
  ++server_.failed_qps;
  peer.side.health.doom();
  if (soft != nullptr && !dice_.one_in(3)) {
    peer.with_qp([soft](ibv_qp* qp) {
      soft->raise({.element = {.qp = qp}, .event_type = IBV_EVENT_QP_FATAL});
    });
    return;
  }
  // As rdma_disconnect does. No event tells of that, so it is for the host to end the endpoint.
  peer.with_qp([](ibv_qp* qp) {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    testing::modify_qp(qp, &attributes, IBV_QP_STATE);
  });
  send(peer);
  peer.side.shutdown(std::chrono::milliseconds(1));
}

void ServerEpisode::overrun(Peer& peer) {
  Home& home = *peer.side.home;
  if (home.disturbed()) return;
  if (dice_.one_in(3) && stage_->adapter.allowances().resizes) {
    // Behind cqrt's back, since a shared queue refuses to be resized.
    peer.with_qp([&home](const ibv_qp* qp) {
      home.shrunk = true;
      if (detail::Verbs::of(qp->context).resize_cq(qp->send_cq, 1) != 0) home.shrunk = false;
    });
    return send(peer);
  }
  peer.with_qp([&](const ibv_qp* qp) {  // The QP keeps the CQ alive.
    home.overran = true;
    stage_->note(Fault::overrun);
    stage_->adapter.soft()->overrun(qp->send_cq);
  });
}

/// Several fail in a row, so that the next fault finds a queue that is still failing.
void ServerEpisode::fail_arming() {
  const testing::SoftDevice soft = *stage_->adapter.soft();
  const auto left = std::make_shared<std::atomic<int>>(1 + dice_.below(4));
  soft.before_arming([stage = stage_, soft, left](ibv_cq*) {
    if ((*left)-- <= 0) return;
    ++stage->failing_calls;
    stage->note(Fault::failed_arming);
    soft.fail_call(1, ENOMEM, "ibv_req_notify_cq");
  });
  add_link();
  await_rest();
}

void ServerEpisode::fail_call(Fault fault, const std::string& call) {
  ++stage_->failing_calls;
  stage_->note(fault);
  stage_->adapter.soft()->fail_call(1, ENOMEM, call);
}

void ServerEpisode::refuse_post(Peer& peer) {
  stage_->note(Fault::refused_post);
  // A call that is made to fail takes none of its list.
  if (dice_.one_in(4)) return peer.sends.burst(dice_.size_up_to(64), Twist::bad_opcode);
  const std::string call = dice_.pick({"ibv_post_send", "ibv_post_recv", "ibv_post_srq_recv"});
  if (call == "ibv_post_srq_recv") {
    ++stage_->failing_calls;  // It is no reason for an endpoint to close.
  } else {
    ++server_.refusals;
    if (call == "ibv_post_recv") server_.refuses_receives = true;
  }
  stage_->adapter.soft()->fail_call(dice_.size_up_to(4), Server::refusal, call);
  send(peer);
  send(*peer.partner);
}

void ServerEpisode::resume() {
  if (!server_.hung) return;
  stage_->adapter.soft()->resume();
  for (Link* const link : links()) {
    if (!link->health.sound() || server_.refusals != 0) link->health.closed_in_hang = true;
  }
  server_.hung = false;
}

}  // namespace cqrt::soak

#include "examples/blockd/server.h"

#include <sys/epoll.h>

#include <exception>
#include <utility>

#include "examples/blockd/log.h"
#include "examples/checked.h"

namespace blockd {
namespace {

constexpr int listen_backlog = 128;

void reject(rdma_cm_id* id, Welcome::Verdict verdict, const std::string& reason) {
  log("client " + format_address(rdma_get_peer_addr(id)) + " is refused: " + reason);
  const Welcome answer{.verdict = verdict};
  rdma_reject(id, &answer, sizeof(answer));
}

}  // namespace

Server::Server(cqrt::Runtime& runtime, cqrt::Core control, Disk& disk, sockaddr_storage address,
               std::size_t max_clients)
    : runtime_(runtime), control_(std::move(control)), disk_(disk), max_clients_(max_clients) {
  auto* const local = reinterpret_cast<sockaddr*>(&address);
  const std::string advice = "cannot listen on " + format_address(local) +
                             "; name a free port on an address of an RDMA device";
  int only_ipv6 = 1;  // Or [::] would take IPv4 clients too.
  example::checked(rdma_set_option(listener_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
                                   &only_ipv6, sizeof(only_ipv6)),
                   "rdma_set_option");
  example::checked(rdma_bind_addr(listener_.get(), local), advice);
  example::checked(rdma_listen(listener_.get(), listen_backlog), advice);
  address_ = format_address(rdma_get_local_addr(listener_.get()));
  watch_ = control_.watch(channel_->fd, EPOLLIN, [this](std::uint32_t) { on_cm_readable(); });
}

void Server::stop() {
  listener_.reset();
  for (const auto& [id, connection] : connections_) connection.session->close();
  while (!connections_.empty()) turn();
}

std::string Server::buffers() const {
  unsigned all = 0;
  unsigned held = 0;
  unsigned posted = 0;
  for (const auto& [context, adapter] : adapters_) {
    if (!adapter.receives()) continue;
    const cqrt::SharedReceivesStats stats = adapter.receives().stats();
    all += stats.buffers;
    held += stats.held;
    posted += stats.posted;
  }
  return std::to_string(all - held) + " of " + std::to_string(all) + " shared receives back (" +
         std::to_string(posted) + " posted), " + std::to_string(DataBuffer::count()) +
         " data buffers out";
}

void Server::on_cm_readable() try {
  std::unique_lock lock(cm_mutex_);  // Reading a rejection moves its QP to the error state.
  const std::optional<CmEvent> event = next_event(channel_);
  lock.unlock();
  if (event) on_event(*event);
} catch (const std::exception& error) {
  failure_ = error.what();
}

void Server::on_event(const CmEvent& event) {
  switch (event.type) {
    case RDMA_CM_EVENT_CONNECT_REQUEST:
      return on_connect_request(event);
    case RDMA_CM_EVENT_ESTABLISHED:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
    case RDMA_CM_EVENT_ADDR_CHANGE:
      return;
    default:  // A disconnection, or a failure of some kind.
      if (const auto found = connections_.find(event.id); found != connections_.end()) {
        found->second.session->close();
      } else {
        failure_ = std::string("the listener got ") + rdma_event_str(event.type);
      }
  }
}

void Server::on_connect_request(const CmEvent& event) {
  rdma_cm_id* const id = event.id;
  CmId owner(id);
  if (event.message<Hello>().magic != protocol_magic) {
    return reject(id, Welcome::Verdict::bad_hello, "it speaks another protocol");
  }
  if (connections_.size() >= max_clients_) {
    return reject(id, Welcome::Verdict::full, "--max-clients is reached");
  }

  Connection& connection = connections_.emplace(id, Connection{std::move(owner)}).first->second;
  const auto on_closed = [this, id] { control_.post([this, id] { forget(id); }); };
  try {
    const Adapter& adapter = adapters_.try_emplace(id->verbs, runtime_, id->verbs).first->second;
    connection.session = std::make_unique<Session>(adapter, id, disk_, cm_mutex_, on_closed);
    connection.session->accept(event.initiator_depth);
  } catch (const std::exception& error) {
    reject(id, Welcome::Verdict::no_resources, error.what());
    if (connection.session) return connection.session->close();
    connections_.erase(id);
  }
}

void Server::forget(rdma_cm_id* id) {
  log(connections_.at(id).session->name() + " has gone");
  connections_.erase(id);  // Destroying the id also disconnects it.
}

}  // namespace blockd

#include "tests/c/echo_service.h"

#include <cqrt/testing_c.h>
#include <semaphore.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(condition) ((condition) ? (void)0 : give_up(#condition))
#define CONTAINER_OF(pointer, type, member) ((type*)((char*)(pointer)-offsetof(type, member)))

static const int64_t minute_ns = 60000000000;

struct Service {
  struct ibv_pd* pd;
  struct ibv_mr* region;  // Of the connections.
  cqrt_shared_queues* queues;
  cqrt_shared_receives* receives;
  unsigned rounds;
  sem_t finished;  // Posted by each of a connection's two ends.
};

struct Connection {
  struct Service* service;
  unsigned served;  // The server's only state. The rest is the client's.
  cqrt_endpoint* client;
  cqrt_timer* start;
  cqrt_endpoint_operation sent;
  cqrt_endpoint_operation received;
  unsigned pending;
  unsigned calls;
  unsigned echoed;
  uint64_t outgoing;
  uint64_t incoming;
};

struct Reply {
  cqrt_endpoint_operation sent;
  cqrt_message message;
};

static void give_up(const char* what) {
  printf("%s does not hold; the last error was: %s\n", what, cqrt_last_error());
  (void)fflush(stdout);
  abort();
}

static struct ibv_qp* create_qp(void* user, struct ibv_qp_init_attr* attributes) {
  return cqrt_testing_create_qp(((struct Connection*)user)->service->pd, attributes);
}

static void destroy_qp(void* user, struct ibv_qp* qp) {
  (void)user;
  MUST(cqrt_testing_destroy_qp(qp) == 0);
}

static void on_replied(cqrt_endpoint_operation* operation, const struct ibv_wc* entry) {
  struct Reply* reply = CONTAINER_OF(operation, struct Reply, sent);
  MUST(entry->status == IBV_WC_SUCCESS);
  cqrt_message_drop(&reply->message);
  free(reply);
}

static void serve(void* user, cqrt_endpoint* endpoint, cqrt_message* message) {
  struct Connection* connection = user;
  struct Reply* reply = malloc(sizeof(*reply));
  MUST(reply != NULL);
  *reply = (struct Reply){.sent.on_complete = on_replied, .message = cqrt_message_keep(message)};
  const struct ibv_send_wr request = {
      .sg_list = &reply->message.buffer, .num_sge = 1, .opcode = IBV_WR_SEND};
  MUST(cqrt_endpoint_post_send(endpoint, &reply->sent, &request, 0) == 0);
  // The last reply has not even left yet, and must still arrive.
  if (++connection->served == connection->service->rounds) {
    cqrt_endpoint_shutdown(endpoint, minute_ns);
  }
}

static void on_server_closed(void* user, cqrt_endpoint* endpoint) {
  MUST(cqrt_endpoint_qp(endpoint) == NULL);
  sem_post(&((struct Connection*)user)->service->finished);
}

static void call(void* user) {
  struct Connection* connection = user;
  const uint32_t key = connection->service->region->lkey;
  struct ibv_sge in = {(uintptr_t)&connection->incoming, sizeof(uint64_t), key};
  struct ibv_sge out = {(uintptr_t)&connection->outgoing, sizeof(uint64_t), key};
  const struct ibv_recv_wr receive = {.sg_list = &in, .num_sge = 1};
  const struct ibv_send_wr send = {.sg_list = &out, .num_sge = 1, .opcode = IBV_WR_SEND};
  connection->outgoing = (uintptr_t)connection + ++connection->calls;
  connection->pending = 2;
  const cqrt_endpoint* client = connection->client;
  MUST(cqrt_endpoint_post_receive(client, &connection->received, &receive, minute_ns) == 0);
  MUST(cqrt_endpoint_post_send(client, &connection->sent, &send, 0) == 0);
}

static void advance(struct Connection* connection, const struct ibv_wc* entry) {
  MUST(entry->status == IBV_WC_SUCCESS);
  if (--connection->pending > 0) return;
  if (connection->incoming == connection->outgoing) ++connection->echoed;
  if (connection->calls < connection->service->rounds) {
    call(connection);
  } else {
    sem_post(&connection->service->finished);
  }
}

static void on_sent(cqrt_endpoint_operation* operation, const struct ibv_wc* entry) {
  advance(CONTAINER_OF(operation, struct Connection, sent), entry);
}

static void on_received(cqrt_endpoint_operation* operation, const struct ibv_wc* entry) {
  advance(CONTAINER_OF(operation, struct Connection, received), entry);
}

static void open_connection(struct Connection* connection, struct Service* service) {
  *connection = (struct Connection){
      .service = service, .sent.on_complete = on_sent, .received.on_complete = on_received};
  cqrt_endpoint_options options = {.struct_size = sizeof(options),
                                   .user = connection,
                                   .create_qp = create_qp,
                                   .destroy_qp = destroy_qp,
                                   .receives = CQRT_SET(1),
                                   .sends = 4};
  MUST(cqrt_endpoint_open(service->queues, &options, &connection->client) == 0);

  options.shared_receives = service->receives;
  options.on_message = serve;
  options.on_closed = on_server_closed;
  cqrt_endpoint* server = NULL;
  MUST(cqrt_endpoint_open(service->queues, &options, &server) == 0);
  struct ibv_qp* client_qp = cqrt_endpoint_qp(connection->client);
  MUST(cqrt_testing_connect(client_qp, cqrt_endpoint_qp(server), -1) == 0);
  cqrt_endpoint_unref(server);  // It stays open, and its callbacks are given the handle.

  const cqrt_queue* queue = cqrt_endpoint_queue(connection->client);
  MUST(cqrt_timer_create(queue, call, connection, &connection->start) == 0);
  MUST(cqrt_timer_start(connection->start, 0) == 0);
}

unsigned run_echo_service(cqrt_runtime* runtime, cqrt_device* device, unsigned clients,
                          unsigned rounds) {
  struct Service service = {.pd = cqrt_testing_alloc_pd(cqrt_device_context(device)),
                            .rounds = rounds};
  struct Connection* connections = calloc(clients, sizeof(*connections));
  MUST(service.pd != NULL && connections != NULL);
  sem_init(&service.finished, 0, 0);
  service.region = cqrt_testing_reg_mr(service.pd, connections, clients * sizeof(*connections),
                                       IBV_ACCESS_LOCAL_WRITE);
  MUST(service.region != NULL);
  const cqrt_shared_receives_options pool = {
      .struct_size = sizeof(pool), .buffers = 8 * clients, .size = 64};
  MUST(cqrt_shared_receives_create(device, service.pd, &pool, &service.receives) == 0);
  MUST(cqrt_shared_queues_create(runtime, device, NULL, &service.queues) == 0);

  for (unsigned i = 0; i < clients; ++i) open_connection(&connections[i], &service);
  for (unsigned i = 0; i < 2 * clients; ++i) MUST(sem_wait(&service.finished) == 0);
  cqrt_shared_queues_destroy(service.queues);

  cqrt_shared_receives_stats stats = {.struct_size = sizeof(stats)};
  MUST(cqrt_shared_receives_get_stats(service.receives, &stats) == 0);
  MUST(stats.messages == (uint64_t)clients * rounds && stats.held == 0);
  unsigned echoed = 0;
  for (unsigned i = 0; i < clients; ++i) {
    echoed += connections[i].echoed;
    cqrt_timer_destroy(connections[i].start);
    cqrt_endpoint_unref(connections[i].client);
  }
  cqrt_shared_receives_release(service.receives);
  MUST(cqrt_testing_dereg_mr(service.region) == 0);
  MUST(cqrt_testing_dealloc_pd(service.pd) == 0);  // It fails if a QP, SRQ or region is left.
  sem_destroy(&service.finished);
  free(connections);
  return echoed;
}

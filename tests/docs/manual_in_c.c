// The C examples of the manual, which quotes this file.

#include <cqrt/cqrt_c.h>
#include <cqrt/testing_c.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

struct client {
  cqrt_queue* queue;
  struct ibv_pd* pd;
  cqrt_endpoint* endpoint;
  sem_t answered;
  unsigned steps;
};

static void die(const char* message) {
  (void)fprintf(stderr, "%s\n", message);
  abort();
}

struct request;
static void finish(struct request* request, enum ibv_wc_status status);

struct request {
  cqrt_operation operation;
  char data[4096];
};

static void on_read(cqrt_operation* operation, const struct ibv_wc* wc) {
  struct request* request = (struct request*)operation;
  finish(request, wc->status);
}

static void finish(struct request* request, enum ibv_wc_status status) {
  request->data[0] = status == IBV_WC_SUCCESS ? 1 : 0;
}

static void serve(void* user, const cqrt_batch* batch) { cqrt_complete_operations(user, batch); }

static void free_client(void* user, cqrt_queue* queue, int error) {
  if (error == 0 && queue != NULL) ++((struct client*)user)->steps;
}

static void open_and_close_a_queue(struct ibv_context* context, struct client* client) {
  const struct {
    struct ibv_context* verbs;
  } connection = {context}, *id = &connection;  // NOLINT(readability-isolate-declaration)
  struct ibv_qp_init_attr attr;

  cqrt_config* config;
  cqrt_runtime* runtime;
  cqrt_device* device;
  if (cqrt_config_load("daemon.yaml", "rdma", &config) < 0) die(cqrt_last_error());
  if (cqrt_runtime_create(config, NULL, &runtime) < 0) die(cqrt_last_error());
  cqrt_config_destroy(config);
  cqrt_device_options events = {.struct_size = sizeof(events), .flags = CQRT_DEVICE_READ_EVENTS};
  if (cqrt_device_attach(runtime, id->verbs, &events, &device) < 0) die(cqrt_last_error());

  cqrt_queue_options options = {.struct_size = sizeof(options),
                                .user = client,
                                .on_completions = serve,
                                .on_closed = free_client,
                                .depth = 256};
  if (cqrt_queue_create(runtime, device, &options, &client->queue) < 0) die(cqrt_last_error());
  attr.send_cq = attr.recv_cq = cqrt_queue_cq(client->queue);

  if (attr.send_cq == NULL) die("no CQ");
  cqrt_queue_destroy(client->queue);
  cqrt_device_release(device);
  cqrt_runtime_destroy(runtime);
}

static void build_a_config(struct client* client) {
  cqrt_config* config;
  const unsigned cpus[] = {2, 3};
  cqrt_settings settings = {.struct_size = sizeof(settings), .budget = CQRT_SET(32)};
  cqrt_core_entry fast = {.struct_size = sizeof(fast),
                          .group = "fast",
                          .cpus = cpus,
                          .cpu_count = 2,
                          .wait = CQRT_SET(CQRT_WAIT_BUSY)};
  if (cqrt_config_create(&config) < 0 || cqrt_config_set(config, &settings) < 0 ||
      cqrt_config_add_entry(config, &fast) < 0) {
    die(cqrt_last_error());
  }
  cqrt_config_destroy(config);
  ++client->steps;
}

static void address_a_request(struct client* client) {
  struct request storage = {.data = {0}};
  struct request* request = &storage;
  struct ibv_send_wr wr;

  request->operation.on_complete = on_read;
  wr.wr_id = cqrt_operation_id(&request->operation);

  const struct ibv_wc entry = {.wr_id = wr.wr_id};
  ((cqrt_operation*)(uintptr_t)entry.wr_id)->on_complete(&request->operation, &entry);
  client->steps += (unsigned)request->data[0];
}

struct reply {
  cqrt_endpoint_operation operation;
  cqrt_message message;
};

static void on_sent(cqrt_endpoint_operation* operation, const struct ibv_wc* wc) {
  (void)wc;  // A failed send closes the endpoint by itself.
  struct reply* reply = (struct reply*)operation;
  cqrt_message_drop(&reply->message);
  free(reply);
}

static void echo(void* user, cqrt_endpoint* endpoint, cqrt_message* message) {
  (void)user;
  struct reply* reply = calloc(1, sizeof(*reply));
  if (reply == NULL) die("out of memory");
  reply->operation.on_complete = on_sent;
  reply->message = cqrt_message_keep(message);
  struct ibv_send_wr wr = {.sg_list = &reply->message.buffer, .num_sge = 1, .opcode = IBV_WR_SEND};
  if (cqrt_endpoint_post_send(endpoint, &reply->operation, &wr, 0) < 0) {
    on_sent(&reply->operation, NULL);  // The endpoint is closing.
  }
}

static struct ibv_qp* create_qp(void* user, struct ibv_qp_init_attr* attributes) {
  return cqrt_testing_create_qp(((struct client*)user)->pd, attributes);
}

static void destroy_qp(void* user, struct ibv_qp* qp) {
  (void)user;
  if (cqrt_testing_destroy_qp(qp) != 0) die("the QP was not destroyed");
}

static void on_answer(void* user, cqrt_endpoint* endpoint, cqrt_message* message) {
  (void)endpoint;
  (void)message;
  sem_post(&((struct client*)user)->answered);
}

static void on_asked(cqrt_endpoint_operation* operation, const struct ibv_wc* wc) {
  (void)operation;
  (void)wc;
}

/// Returns when an empty message has been echoed.
static void echo_a_message(struct ibv_context* context, struct client* client) {
  cqrt_runtime* runtime;
  cqrt_device* device;
  if (cqrt_runtime_create(NULL, NULL, &runtime) < 0) die(cqrt_last_error());
  if (cqrt_device_attach(runtime, context, NULL, &device) < 0) die(cqrt_last_error());
  struct ibv_pd* pd = client->pd = cqrt_testing_alloc_pd(context);
  sem_init(&client->answered, 0, 0);

  cqrt_shared_queues* queues;
  cqrt_shared_receives* receives;
  if (cqrt_shared_queues_create(runtime, device, NULL, &queues) < 0) die(cqrt_last_error());
  if (cqrt_shared_receives_create(device, pd, NULL, &receives) < 0) die(cqrt_last_error());

  cqrt_endpoint_options options = {.struct_size = sizeof(options),
                                   .user = client,
                                   .create_qp = create_qp,    // Calls rdma_create_qp.
                                   .destroy_qp = destroy_qp,  // Calls rdma_destroy_qp.
                                   .on_message = echo,
                                   .shared_receives = receives};
  if (cqrt_endpoint_open(queues, &options, &client->endpoint) < 0) die(cqrt_last_error());

  cqrt_endpoint* peer;
  options.on_message = on_answer;
  cqrt_endpoint_operation asking = {.on_complete = on_asked};
  const struct ibv_send_wr question = {.opcode = IBV_WR_SEND};
  if (cqrt_endpoint_open(queues, &options, &peer) < 0 ||
      cqrt_testing_connect(cqrt_endpoint_qp(peer), cqrt_endpoint_qp(client->endpoint), -1) < 0 ||
      cqrt_endpoint_post_send(peer, &asking, &question, 0) < 0) {
    die(cqrt_last_error());
  }
  sem_wait(&client->answered);

  cqrt_shared_queues_destroy(queues);
  cqrt_endpoint_unref(peer);
  cqrt_endpoint_unref(client->endpoint);
  cqrt_shared_receives_release(receives);
  if (cqrt_testing_dealloc_pd(pd) != 0) die("something still uses the PD");
  cqrt_device_release(device);
  cqrt_runtime_destroy(runtime);
}

/// Returns how many of the first three worked. The last aborts if it fails.
unsigned run_c_examples(struct ibv_context* context) {
  struct client client = {.steps = 0};
  open_and_close_a_queue(context, &client);
  build_a_config(&client);
  address_a_request(&client);
  echo_a_message(context, &client);
  return client.steps;
}

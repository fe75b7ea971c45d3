// The smallest whole program in C. It runs on the software device, so it needs no adapter.

#include <cqrt/cqrt_c.h>
#include <cqrt/testing_c.h>
#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

static void on_completions(void* handled, const cqrt_batch* batch) {
  for (size_t i = 0; i < batch->count; ++i) {
    const struct ibv_wc* wc = &batch->entries[i];
    printf("request %" PRIu64 ": %s\n", wc->wr_id, ibv_wc_status_str(wc->status));
    sem_post(handled);
  }
}

static void check(int result) {
  if (result >= 0) return;
  (void)fputs(cqrt_last_error(), stderr);
  (void)fputc('\n', stderr);
  _Exit(EXIT_FAILURE);
}

int main(void) {
  cqrt_runtime* runtime = NULL;
  cqrt_device* device = NULL;
  check(cqrt_runtime_create(NULL, NULL, &runtime));
  check(cqrt_device_open(runtime, "soft", NULL, &device));

  sem_t handled;
  sem_init(&handled, 0, 0);
  const cqrt_queue_options options = {
      .struct_size = sizeof(options), .user = &handled, .on_completions = on_completions};
  cqrt_queue* queue = NULL;
  check(cqrt_queue_create(runtime, device, &options, &queue));

  // A daemon gives the queue's CQ to its QPs. Here the device completes three requests by itself.
  cqrt_soft* adapter = NULL;
  check(cqrt_soft_of(cqrt_device_context(device), &adapter));
  for (struct ibv_wc wc = {.wr_id = 1}; wc.wr_id <= 3; ++wc.wr_id) {
    check(cqrt_soft_complete(adapter, cqrt_queue_cq(queue), &wc));
    sem_wait(&handled);
  }

  cqrt_soft_release(adapter);
  cqrt_queue_destroy(queue);
  cqrt_device_release(device);
  cqrt_runtime_destroy(runtime);
  return EXIT_SUCCESS;
}

// The software device's profiles, hang and newer options, as a C program reaches them.

#include <cqrt/testing_c.h>
#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) ((condition) ? (void)0 : give_up(#condition, __LINE__))

struct Bench {
  cqrt_soft* soft;
  struct ibv_pd* pd;
  struct ibv_cq* cq;
  struct ibv_qp* qp;
};

static void give_up(const char* what, int line) {
  printf("line %d: %s does not hold; the last error was: %s\n", line, what, cqrt_last_error());
  (void)fflush(stdout);
  abort();
}

static struct ibv_qp* make_qp(const struct Bench* bench) {
  struct ibv_qp_init_attr attributes = {.send_cq = bench->cq,
                                        .recv_cq = bench->cq,
                                        .cap = {.max_send_wr = 4, .max_recv_wr = 4},
                                        .qp_type = IBV_QPT_RC};
  struct ibv_qp* qp = cqrt_testing_create_qp(bench->pd, &attributes);
  MUST(qp != NULL);
  return qp;
}

static struct Bench set_up(cqrt_soft_options options) {
  struct Bench bench = {0};
  if (options.struct_size == 0) options.struct_size = sizeof options;
  MUST(cqrt_soft_create(&options, &bench.soft) == 0);
  bench.pd = cqrt_testing_alloc_pd(cqrt_soft_context(bench.soft));
  bench.cq = cqrt_testing_create_cq(cqrt_soft_context(bench.soft), 100, NULL, NULL, 0);
  MUST(bench.pd != NULL && bench.cq != NULL);
  bench.qp = make_qp(&bench);
  return bench;
}

// Returns the count of harmful calls.
static uint64_t tear_down(const struct Bench* bench) {
  MUST(cqrt_testing_destroy_qp(bench->qp) == 0);
  MUST(cqrt_testing_destroy_cq(bench->cq) == 0);
  MUST(cqrt_testing_dealloc_pd(bench->pd) == 0);
  cqrt_soft_counts counts = {.struct_size = sizeof counts};
  MUST(cqrt_soft_get_counts(bench->soft, &counts) == 0);
  cqrt_soft_release(bench->soft);
  return counts.harmful_calls;
}

static void a_profile_rounds_its_cqs_and_counts_harm(void) {
  const struct Bench bench = set_up((cqrt_soft_options){.provider = "siw"});
  MUST(bench.cq->cqe == 128);
  MUST(cqrt_testing_destroy_cq(bench.cq) == EBUSY);
  MUST(tear_down(&bench) == 1);
}

static void a_profile_keeps_its_settings_under_the_callers_flags(void) {
  const struct Bench bench =
      set_up((cqrt_soft_options){.flags = CQRT_SOFT_NO_COMPLETION_EVENTS, .provider = "rxe"});
  MUST(ibv_req_notify_cq(bench.cq, 0) == EOPNOTSUPP);
  MUST(cqrt_testing_create_cq(bench.cq->context, 32768, NULL, NULL, 0) == NULL && errno == EINVAL);
  MUST(tear_down(&bench) == 0);
}

static void an_older_caller_gets_the_plain_device(void) {
  const struct Bench bench = set_up(
      (cqrt_soft_options){.struct_size = offsetof(cqrt_soft_options, provider), .provider = "siw"});
  MUST(bench.cq->cqe == 100);
  MUST(tear_down(&bench) == 0);
}

static void an_unknown_provider_gets_the_names(void) {
  const cqrt_soft_options options = {.struct_size = sizeof options, .provider = "mlx6"};
  cqrt_soft* soft = NULL;
  MUST(cqrt_soft_create(&options, &soft) == -EINVAL && soft == NULL);
  MUST(strstr(cqrt_last_error(), "mlx5") != NULL);
}

static void a_qp_number_comes_back(void) {
  struct Bench bench = set_up((cqrt_soft_options){.flags = CQRT_SOFT_REUSE_QP_NUMBERS});
  const uint32_t number = bench.qp->qp_num;
  MUST(cqrt_testing_destroy_qp(bench.qp) == 0);
  bench.qp = make_qp(&bench);
  MUST(bench.qp->qp_num == number);
  MUST(tear_down(&bench) == 0);
}

static void a_hung_device_completes_only_when_it_resumes(void) {
  const struct Bench bench = set_up((cqrt_soft_options){0});
  MUST(cqrt_testing_connect(bench.qp, bench.qp, -1) == 0);
  MUST(cqrt_soft_hang(bench.soft) == 0);
  struct ibv_send_wr write = {
      .wr_id = 7, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  struct ibv_send_wr* refused = NULL;
  struct ibv_wc entry;
  MUST(ibv_post_send(bench.qp, &write, &refused) == 0);
  MUST(ibv_poll_cq(bench.cq, 1, &entry) == 0);
  MUST(cqrt_soft_resume(bench.soft) == 0);
  MUST(ibv_poll_cq(bench.cq, 1, &entry) == 1 && entry.wr_id == 7);
  MUST(cqrt_soft_hang(NULL) == -EINVAL && cqrt_soft_resume(NULL) == -EINVAL);
  MUST(tear_down(&bench) == 0);
}

int main(void) {
  a_profile_rounds_its_cqs_and_counts_harm();
  a_profile_keeps_its_settings_under_the_callers_flags();
  an_older_caller_gets_the_plain_device();
  an_unknown_provider_gets_the_names();
  a_qp_number_comes_back();
  a_hung_device_completes_only_when_it_resumes();
  return 0;
}

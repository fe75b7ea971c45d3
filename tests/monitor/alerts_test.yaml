# For `promtool test rules`. A check that lists no alerts expects none.
rule_files: [../../docs/monitoring/alerts.yaml]
evaluation_interval: 30s
tests:
  - name: A core that works is saturated, and one that spins is not
    interval: 30s
    input_series:
      - series: 'cqrt_core_time_seconds_total{core="0",state="working"}'
        values: 0+29x20
      - series: 'cqrt_core_time_seconds_total{core="1",state="working"}'
        values: 0+3x20
      - series: 'cqrt_core_time_seconds_total{core="1",state="spinning"}'
        values: 0+30x20
    alert_rule_test:
      - {eval_time: 3m, alertname: CqrtCoreSaturated}
      - eval_time: 9m
        alertname: CqrtCoreSaturated
        exp_alerts:
          - exp_labels: {severity: warning, core: "0", state: working}
            exp_annotations:
              summary: Core 0 has no time to spare.

  - name: A pool with one idle worker is not saturated
    interval: 30s
    input_series:
      - series: 'cqrt_worker_time_seconds_total{pool="0",worker="0",cpu="0",state="working"}'
        values: 0+30x20
      - series: 'cqrt_worker_time_seconds_total{pool="0",worker="1",cpu="1",state="working"}'
        values: 0+28x20
      - series: 'cqrt_worker_time_seconds_total{pool="2",worker="0",cpu="2",state="working"}'
        values: 0+30x20
      - series: 'cqrt_worker_time_seconds_total{pool="2",worker="1",cpu="3",state="working"}'
        values: 0+0x20
    alert_rule_test:
      - {eval_time: 3m, alertname: CqrtPoolSaturated}
      - eval_time: 9m
        alertname: CqrtPoolSaturated
        exp_alerts:
          - exp_labels: {severity: warning, pool: "0", state: working}
            exp_annotations:
              summary: The workers of pool 0 have no time to spare, or are blocked.

  - name: Only a pause that lasts counts
    interval: 30s
    input_series:
      - series: 'cqrt_queue_stalled{queue="<b>disk"}'
        values: 1+0x8
      - series: 'cqrt_queue_stalled{queue="bursty"}'
        values: 1 0 1 1 0 1 1 1 1
    alert_rule_test:
      - eval_time: 3m
        alertname: CqrtQueuePaused
        exp_alerts:
          - exp_labels: {severity: warning, queue: "<b>disk"}
            exp_annotations:
              summary: Queue <b>disk is paused, because its consumer is behind.

  - name: A stuck callback counts at once, with or without a queue
    interval: 30s
    input_series:
      - series: 'cqrt_stuck_callback_seconds{core="0",queue="{{ disk }}"}'
        values: _ 2 stale
      - series: 'cqrt_stuck_callback_seconds{core="1"}'
        values: _ 2 stale
    alert_rule_test:
      - eval_time: 30s
        alertname: CqrtCallbackStuck
        exp_alerts:
          - exp_labels: {severity: critical, core: "0", queue: "{{ disk }}"}
            exp_annotations:
              summary: A callback of queue {{ disk }} on core 0 is stuck.
          - exp_labels: {severity: critical, core: "1"}
            exp_annotations:
              summary: A callback of core 1 is stuck.
      - {eval_time: 2m, alertname: CqrtCallbackStuck}

  - name: The first failure counts, and old ones do not
    interval: 30s
    input_series:
      - series: 'cqrt_queue_failures_total{queue="new"}'
        values: 0 0 1+0x20
      - series: 'cqrt_queue_failures_total{queue="old"}'
        values: 7+0x22
    alert_rule_test:
      - eval_time: 2m
        alertname: CqrtCompletionsFailed
        exp_alerts:
          - exp_labels: {severity: warning, queue: new}
            exp_annotations:
              summary: Requests have failed on queue new.
      - {eval_time: 10m, alertname: CqrtCompletionsFailed}

  - name: A shortage counts while it lasts, and also if no scrape saw it
    interval: 30s
    input_series:
      - series: 'cqrt_srq_running_low{srq="1",name="lasting"}'
        values: 1+0x22
      - series: 'cqrt_srq_shortages_total{srq="1",name="lasting"}'
        values: 1+0x22
      - series: 'cqrt_srq_running_low{srq="2"}'
        values: 0+0x22
      - series: 'cqrt_srq_shortages_total{srq="2"}'
        values: 0 0 1+0x20
    alert_rule_test:
      - eval_time: 2m
        alertname: CqrtSrqLow
        exp_alerts:
          - exp_labels: {severity: warning, srq: "1", name: lasting}
            exp_annotations:
              summary: SRQ lasting has run low, so senders may wait.
          - exp_labels: {severity: warning, srq: "2"}
            exp_annotations:
              summary: SRQ 2 has run low, so senders may wait.
      - eval_time: 10m
        alertname: CqrtSrqLow
        exp_alerts:
          - exp_labels: {severity: warning, srq: "1", name: lasting}
            exp_annotations:
              summary: SRQ lasting has run low, so senders may wait.

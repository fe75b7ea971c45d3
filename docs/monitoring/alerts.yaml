# Prometheus alert rules for a daemon that serves <cqrt/prometheus.h> with the prefix "cqrt".
# Name this file under `rule_files`. troubleshooting.md has the cure for each alert.
groups:
  - name: cqrt
    rules:
      - alert: CqrtCoreSaturated
        expr: rate(cqrt_core_time_seconds_total{state="working"}[2m]) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Core {{ $labels.core }} has no time to spare.

      - alert: CqrtPoolSaturated
        expr: >
          avg without (worker, cpu) (rate(cqrt_worker_time_seconds_total{state="working"}[2m])) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The workers of pool {{ $labels.pool }} have no time to spare, or are blocked.

      - alert: CqrtQueuePaused
        expr: cqrt_queue_stalled > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} is paused, because its consumer is behind.

      - alert: CqrtCallbackStuck
        expr: cqrt_stuck_callback_seconds > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            A callback of {{ with $labels.queue }}queue {{ . }} on {{ end }}core {{ $labels.core }}
            is stuck.

      # Flushed completions do not count, since every disconnection causes some.
      - alert: CqrtCompletionsFailed
        expr: increase(cqrt_queue_failures_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Requests have failed on queue {{ $labels.queue }}.

      - alert: CqrtSrqLow
        expr: cqrt_srq_running_low > 0 or increase(cqrt_srq_shortages_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: SRQ {{ or $labels.name $labels.srq }} has run low, so senders may wait.

groups:
  - name: outboard
    rules:
      - alert: OutboardDown
        expr: >-
          up{job="outboard"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The server does not answer
      - alert: OutboardCallsFail
        expr: >-
          sum by (instance) (rate(outboard_requests_total{code="INTERNAL"}[5m])) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Calls fail inside the server; read its log
      - alert: OutboardSheds
        expr: >-
          sum by (instance) (rate(outboard_requests_total{code="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (instance) (rate(outboard_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of calls meet a limit or run out of memory
      - alert: OutboardQueues
        expr: >-
          sum by (instance) (rate(outboard_queue_duration_seconds_sum[5m]))
          / sum by (instance) (rate(outboard_queue_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Calls wait over 50 ms for the device; add replicas
      - alert: OutboardWithoutMps
        expr: >-
          sum by (instance) (rate(outboard_shared_bytes_total{memory="gpu"}[5m])) > 0
          and on (instance) outboard_mps_active == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Each call on GPU tensors costs two context switches; start MPS
      - alert: OutboardSlowKernels
        expr: >-
          sum by (instance) (rate(outboard_slow_kernel_calls_total[5m])) > 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Calls run on a slow general kernel; the client's warning names the parameter

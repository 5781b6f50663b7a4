# Every alert fires for the instance `ill`, and none for `well`.
rule_files: [../../deploy/monitoring/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="outboard",instance="ill"}', values: 0+0x20}
      - {series: 'up{job="outboard",instance="well"}', values: 1+0x20}
      - {series: 'outboard_requests_total{code="OK",instance="ill"}', values: 0+6000x20}
      - {series: 'outboard_requests_total{code="OK",instance="well"}', values: 0+6000x20}
      - {series: 'outboard_requests_total{code="INTERNAL",instance="ill"}', values: 0+1x20}
      - {series: 'outboard_requests_total{code="INTERNAL",instance="well"}', values: 0+0x20}
      - {series: 'outboard_requests_total{code="RESOURCE_EXHAUSTED",instance="ill"}', values: 0+600x20}
      - {series: 'outboard_requests_total{code="RESOURCE_EXHAUSTED",instance="well"}', values: 0+6x20}
      - {series: 'outboard_queue_duration_seconds_sum{instance="ill"}', values: 0+600x20}
      - {series: 'outboard_queue_duration_seconds_sum{instance="well"}', values: 0+6x20}
      - {series: 'outboard_queue_duration_seconds_count{instance="ill"}', values: 0+6000x20}
      - {series: 'outboard_queue_duration_seconds_count{instance="well"}', values: 0+6000x20}
      - {series: 'outboard_shared_bytes_total{memory="gpu",instance="ill"}', values: 0+100x20}
      - {series: 'outboard_shared_bytes_total{memory="gpu",instance="well"}', values: 0+100x20}
      - {series: 'outboard_slow_kernel_calls_total{instance="ill"}', values: 0+600x20}
      - {series: 'outboard_slow_kernel_calls_total{instance="well"}', values: 0+6x20}
      - {series: 'outboard_mps_active{instance="ill"}', values: 0+0x20}
      - {series: 'outboard_mps_active{instance="well"}', values: 1+0x20}
    alert_rule_test:
      - alertname: OutboardDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical, job: outboard}
            exp_annotations:
              summary: The server does not answer
      - alertname: OutboardCallsFail
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations:
              summary: Calls fail inside the server; read its log
      - alertname: OutboardSheds
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: Over 1% of calls meet a limit or run out of memory
      - alertname: OutboardQueues
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: Calls wait over 50 ms for the device; add replicas
      - alertname: OutboardWithoutMps
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: Each call on GPU tensors costs two context switches; start MPS
      - alertname: OutboardSlowKernels
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: info}
            exp_annotations:
              summary: Calls run on a slow general kernel; the client's warning names the parameter

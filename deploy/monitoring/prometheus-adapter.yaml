# Values for prometheus-adapter's chart. They give the autoscaler its metric.
rules:
  custom:
    - seriesQuery: outboard_build_info{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {as: outboard_queue_seconds_per_call}
      # An idle pod must report 0: one without a value keeps the autoscaler from scaling down.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(outboard_queue_duration_seconds_sum{<<.LabelMatchers>>}[1m]))
        / (sum by (<<.GroupBy>>) (rate(outboard_queue_duration_seconds_count{<<.LabelMatchers>>}[1m])) > 0)
        or 0 * sum by (<<.GroupBy>>) (outboard_build_info{<<.LabelMatchers>>})

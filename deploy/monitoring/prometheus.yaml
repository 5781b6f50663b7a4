global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [rules.yaml]
scrape_configs:
  - job_name: outboard
    static_configs:
      - targets: ["outboard:9400"]

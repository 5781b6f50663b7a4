# After `./dev image`: docker compose -f deploy/compose.yaml up
# Every port is published on this machine's loopback alone.
name: outboard
services:
  outboard:
    image: outboard:0.1.0
    command:
      - --listen=0.0.0.0:50051
      - --insecure
      - --metrics=0.0.0.0:9400
      - --log-format=json
    read_only: true
    cap_drop: [ALL]
    restart: on-failure
    stop_grace_period: 35s
    ports: ["127.0.0.1:50051:50051"]
    deploy:
      resources:
        reservations:
          devices: # Remove this to serve on the CPU.
            - {driver: nvidia, count: 1, capabilities: [gpu]}
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/rules.yaml:/etc/prometheus/rules.yaml:ro
    ports: ["127.0.0.1:9090:9090"]
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/outboard.json
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/outboard.yaml:ro
      - ./monitoring/dashboard.json:/etc/grafana/outboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

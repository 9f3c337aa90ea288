# For nodes on loopback that have no tokens. infra/docker/prometheus.yml shows how to send one.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # One job for each log, since the alerts and the dashboard add up by job. Begin its name with belay.
  - job_name: belay
    static_configs:
      - targets: ['127.0.0.1:7700', '127.0.0.1:7701']

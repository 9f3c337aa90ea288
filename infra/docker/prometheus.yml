global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: belay
    authorization:
      credentials_file: /run/secrets/viewer_token
    # Docker answers for a service with the address of each of its containers.
    dns_sd_configs:
      - {names: [orchestrator, worker], type: A, port: 7700}

# The whole stack on one machine. docs/operations.md says how to make the four secrets in .env.
# Ports are published on loopback only, and Kafka's not at all, since it has no login here.
name: belay

x-node: &node
  image: belay
  build: {context: ../.., dockerfile: infra/docker/Dockerfile}
  restart: unless-stopped
  # An irreversible call is waited for.
  stop_grace_period: 2m
  depends_on:
    kafka: {condition: service_healthy}
  environment:
    BELAY_TOKENS_FILE: /run/tokens.toml
    MQTT_PASSWORD: ${MQTT_PASSWORD:?set it in .env}
    OTEL_EXPORTER_OTLP_ENDPOINT: http://tempo:4318
  configs:
    - {source: tokens, target: /run/tokens.toml}
    - {source: plant, target: /project/maintenance.toml}
  labels: {belay.logs: "true"}

services:
  orchestrator:
    <<: *node
    command: [serve, --kafka, "kafka:9092", --roles, "orchestrator,api", --listen, "0.0.0.0:7700"]
    ports: ["127.0.0.1:7700:7700"]
    volumes: ["orchestrator:/data"]

  worker:
    <<: *node
    command: [serve, --kafka, "kafka:9092", --roles, worker, --listen, "0.0.0.0:7700"]
    deploy: {replicas: 2}

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:9092"]
      interval: 15s
      timeout: 15s
      retries: 12

  mosquitto:
    image: eclipse-mosquitto:2.0.22
    restart: unless-stopped
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD:?set it in .env}
    command:
      - sh
      - -ec
      - |
        rm -f /tmp/passwords
        mosquitto_passwd -b -c /tmp/passwords belay "$$MQTT_PASSWORD"
        chown mosquitto:mosquitto /tmp/passwords
        exec mosquitto -c /etc/belay-mosquitto.conf
    ports: ["127.0.0.1:1883:1883"]
    volumes:
      - ./mosquitto.conf:/etc/belay-mosquitto.conf:ro
      - mosquitto:/mosquitto/data

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [viewer_token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  tempo:
    image: grafana/tempo:2.8.2
    restart: unless-stopped
    command: [-config.file=/etc/tempo.yml]
    volumes:
      - ./tempo.yml:/etc/tempo.yml:ro
      - tempo:/var/tempo

  loki:
    image: grafana/loki:3.5.3
    restart: unless-stopped
    volumes: ["loki:/loki"]

  # Carries the nodes' logs to Loki. Docker's socket gives it full control of the machine.
  alloy:
    image: grafana/alloy:v1.10.0
    restart: unless-stopped
    command: [run, --storage.path=/var/lib/alloy/data, /etc/alloy/logs.alloy]
    volumes:
      - ./logs.alloy:/etc/alloy/logs.alloy:ro
      - /var/run/docker.sock:/var/run/docker.sock:ro
      - alloy:/var/lib/alloy/data

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/belay.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

configs:
  plant: {file: ./maintenance.toml}
  tokens:
    content: |
      [[token]]
      name = "operator"
      role = "operator"
      secret = "${OPERATOR_TOKEN:?set it in .env}"

      [[token]]
      name = "prometheus"
      role = "viewer"
      secret = "${VIEWER_TOKEN:?set it in .env}"

secrets:
  viewer_token: {environment: VIEWER_TOKEN}

volumes: {alloy: {}, grafana: {}, kafka: {}, loki: {}, mosquitto: {}, orchestrator: {}, prometheus: {}, tempo: {}}

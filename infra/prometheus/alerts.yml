# docs/operations.md says what to do about each. The thresholds are a start: set your own.
#
# Every orchestrator and api node reports the gauges of the whole log, so those are taken with max.
# Counters are each node's own work, and are summed.
groups:
  - name: belay
    rules:
      - alert: BelayNodeDown
        expr: up{job=~"belay.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} does not answer scrapes

      - alert: BelayNoNodes
        expr: absent(up{job=~"belay.*"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no Belay node

      - alert: BelayNodeNotReady
        expr: belay_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.instance }} has not caught up with the log, or cannot work

      - alert: BelayKafkaUnreachable
        expr: belay_kafka_unreachable == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.instance }} gets no answer from Kafka

      - alert: BelayPartitionsUnowned
        expr: sum by (job) (belay_partitions_owned) < max by (job) (belay_partitions)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Some partitions have no orchestrator, so their runs stand still

      - alert: BelayCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(belay_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits on {{ $labels.instance }} take over a second

      - alert: BelayBacklog
        expr: max by (job, stream, name) (belay_consumer_lag) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1,000 {{ $labels.stream }} wait to be taken

      - alert: BelayQueueLong
        expr: max by (job, waits_for, name) (belay_runs_queued) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1,000 runs are queued for {{ $labels.waits_for }} {{ $labels.name }}

      - alert: BelayRateLimitReached
        expr: |
          sum by (job, agent) (rate(belay_step_seconds_count[10m]))
            / (max by (job, agent) (belay_rate_limit_per_second) > 0) > 0.8
          and max by (job, agent) (label_replace(belay_runs_queued{waits_for="agent"}, "agent", "$1", "name", "(.*)")) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Runs wait for the rate limit of {{ $labels.agent }}

      - alert: BelayPausedLong
        expr: max by (job, kind, name) (belay_paused) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.name }} has been paused for an hour

      - alert: BelayAgentUnserved
        expr: |
          max by (job, agent) (label_replace(belay_consumer_lag{stream="tasks"}, "agent", "$1", "name", "(.*)")) > 0
          unless sum by (job, agent) (belay_agent_slots) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Tasks wait for {{ $labels.agent }}, which no worker serves

      - alert: BelayPoolSaturated
        expr: sum by (job, agent) (belay_agent_slots_busy) / sum by (job, agent) (belay_agent_slots) > 0.95
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Every slot of {{ $labels.agent }} is busy

      - alert: BelayAgentCrashing
        expr: |
          sum by (job, agent) (
            increase(belay_agent_crashes_total[15m]) + increase(belay_agent_start_failures_total[15m])
          ) >= 3
        labels: {severity: warning}
        annotations:
          summary: Processes of {{ $labels.agent }} keep crashing, or do not start

      - alert: BelayStepsFailing
        expr: |
          sum by (job, agent) (rate(belay_step_failures_total[10m]))
          / sum by (job, agent) (rate(belay_step_seconds_count[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of the calls to {{ $labels.agent }} fail

      - alert: BelayFallbacksInUse
        expr: sum by (job, tier) (increase(belay_recoveries_total{tier=~"fallback|stale"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Steps keep ending up at the {{ $labels.tier }} tier

      - alert: BelayRunsFailing
        expr: |
          sum by (job, workflow) (rate(belay_runs_ended_total{status="failed"}[10m]))
          / sum by (job, workflow) (rate(belay_runs_ended_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the runs of {{ $labels.workflow }} fail

      - alert: BelayStepInDoubt
        # A node can count one before its first scrape, and then the series shows no increase.
        expr: |
          sum by (job) (
            (belay_attempt_errors_total{code="906"} unless belay_attempt_errors_total{code="906"} offset 15m)
            or increase(belay_attempt_errors_total{code="906"}[15m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: An irreversible step may or may not have happened

      - alert: BelayRequestOverdue
        expr: max by (job, kind) (belay_oldest_request_age_seconds{kind!="signal"}) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: An {{ $labels.kind }} has waited for a person for over 4 hours

      - alert: BelayInputsRejected
        expr: sum by (job) (increase(belay_rejected_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: Over 10 inputs were rejected in 15 minutes

      - alert: BelayRecordsSkipped
        expr: |
          sum by (job) (
            (belay_unreadable_records_total unless belay_unreadable_records_total offset 15m)
            or increase(belay_unreadable_records_total[15m])
          ) > 0
        labels: {severity: critical}
        annotations:
          summary: A task or a control could not be read, and was skipped

      - alert: BelayRecordsLost
        expr: time() - max by (job, topic) (belay_last_loss_timestamp_seconds{topic!=""}) < 3600
        labels: {severity: critical}
        annotations:
          summary: Topic {{ $labels.topic }} was made again, or lost records before they were read

      - alert: BelayProjectsDiffer
        expr: max by (job) (belay_project_versions) > 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The nodes have different versions of the project

      - alert: BelayAlertsUndelivered
        expr: |
          sum by (job, channel) (increase(belay_alerts_total{outcome=~"retried|dropped"}[15m])) > 0
          unless sum by (job, channel) (increase(belay_alerts_total{outcome="delivered"}[15m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nothing gets through to the alert channel {{ $labels.channel }}

      - alert: BelayRetentionFailing
        expr: sum by (job) (increase(belay_retention_failures_total[1h])) >= 2
        labels: {severity: warning}
        annotations:
          summary: Ended runs cannot be archived or deleted

      - alert: BelayScheduleOverdue
        expr: min by (job, workflow, trigger) (belay_schedule_overdue_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Schedule {{ $labels.trigger }} of {{ $labels.workflow }} has not started its run

      - alert: BelayTriggerDown
        expr: max by (job, workflow, trigger) (belay_trigger_down) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Trigger {{ $labels.trigger }} of {{ $labels.workflow }} cannot do its work

      - alert: BelayTriggerStuck
        expr: |
          max by (job, workflow, trigger) (belay_trigger_lag) > 0
          unless sum by (job, workflow, trigger) (increase(belay_triggered_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Trigger {{ $labels.trigger }} of {{ $labels.workflow }} takes none of its waiting records

      - alert: BelaySchemaRegistryDown
        expr: max by (job) (belay_schema_registry_down) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Records wait for the Schema Registry

      - alert: BelaySensorSourceDown
        expr: min by (job, source) (belay_sensor_source_down) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Readings from {{ $labels.source }} are not being recorded

      - alert: BelayModelSpendHigh
        expr: sum by (job) (increase(belay_model_cost_millionths_total[1h])) / 1e6 > 10
        labels: {severity: warning}
        annotations:
          summary: Models have cost over 10 in an hour

      - alert: BelaySpansLost
        expr: rate(belay_spans_exported_total[10m]) / rate(belay_spans_made_total[10m]) < 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Spans from {{ $labels.instance }} do not reach the collector
